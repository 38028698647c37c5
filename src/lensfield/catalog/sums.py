"""Running sums over the galaxies in each pixel, and the shear and noise that follow from them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.sky.patch import Patch, check_radius, check_size
from lensfield.sky.shear import ShearMaps

_LEAST_DEGREES_OF_FREEDOM = 0.5  # per occupied pixel, for shape noise to be measured


class Terms(NamedTuple):
    """Per galaxy: its bin and pixel, counted from a patch's lower corner, and what it adds there."""

    bins: Array
    y: Array
    x: Array
    shear: Array  # w g
    weights: Array  # w + i w^2: one complex sum costs little more than a real one
    power: Array  # w^2 |g|^2


def galaxy_terms(
    patch: Patch, bins: Array, ra: Array, dec: Array, shear: Array, weight: Array | None
) -> Terms:
    """Project galaxies with complex `shear` onto `patch`. If it has pixels, leave out those beyond them."""
    x, y, phase = patch.plane.project(ra, dec)
    if patch.shape == (0, 0):
        check_radius(np.sqrt(np.max(x * x + y * y, initial=0)))
    y, x = (
        np.floor(u * (1 / patch.pixel) - corner).astype(np.intp)
        for u, corner in zip((y, x), _corner(patch), strict=True)
    )
    weights = np.full(bins.size, 1 + 1j)
    shear = np.multiply(shear, phase, out=phase)
    if weight is not None:
        weights.real, weights.imag = weight, np.square(weight, dtype=float)
        shear *= weight
    terms = Terms(bins, y, x, shear, weights, shear.real**2 + shear.imag**2)
    if patch.shape == (0, 0):
        return terms
    inside = (y >= 0) & (y < patch.shape[0]) & (x >= 0) & (x < patch.shape[1])
    return terms if inside.all() else Terms(*(values[inside] for values in terms))


def _corner(patch: Patch) -> Array:
    """(y, x) of the grid's lower corner, in pixels from the tangent point."""
    return np.subtract(patch.offset, np.divide(patch.shape, 2))


class PixelSums:
    """Sums of `Terms` over each pixel of `patch`, which grows to hold them all."""

    def __init__(self, n_bins: int, patch: Patch) -> None:
        check_size(n_bins, patch.shape)
        self.patch, self.galaxies = patch, np.zeros(n_bins, int)
        self._start = np.zeros(2, int)  # the terms' index of the grid's first pixel
        self._sums = [np.zeros((n_bins, *patch.shape), kind) for kind in (complex, complex, float)]

    def _grow(self, low: Array, high: Array) -> None:
        start = self._start if self._sums[0].size else low
        before, after = (start - low).clip(0), (high - start - self.patch.shape).clip(0)
        if before.any() or after.any():
            ny, nx = (before + self.patch.shape + after).tolist()
            check_size(self.galaxies.size, (ny, nx))
            self._sums = [np.pad(total, [(0, 0), *np.c_[before, after]]) for total in self._sums]
            dy, dx = (_corner(self.patch) + start - before - self._start + (ny / 2, nx / 2)).tolist()
            self.patch, self._start = replace(self.patch, shape=(ny, nx), offset=(dy, dx)), start - before

    def add(self, terms: Terms) -> None:
        bins, y, x, *values = terms
        if bins.size:
            self._grow(np.array([y.min(), x.min()]), np.array([y.max(), x.max()]) + 1)
            ny, nx = self.patch.shape
            index = (bins * ny + y) * nx + x - self._start @ (nx, 1)
            for total, value in zip(self._sums, values, strict=True):
                np.add.at(total.ravel(), index, value)
            self.galaxies += np.bincount(bins, minlength=self.galaxies.size)

    def maps(self, shape_noise: Array | None) -> tuple[ShearMaps, Array]:
        """The maps, and each bin's shape noise, which is measured unless given."""
        weighted, weights, power = self._sums
        observed = weights.real > 0
        if not (filled := observed.any(axis=(1, 2))).all():
            raise LensfieldError(
                f"Bin {filled.argmin() + 1} has no galaxy inside the patch. Check its place."
            )
        w, w2 = np.where(observed, weights.real, 1), weights.imag
        shear, count = weighted / w, np.where(observed, w**2, 0) / np.where(observed, w2, 1)
        measured = shape_noise is None
        if shape_noise is None:
            # In each pixel this is count - 1 times an unbiased estimate of the w^2-weighted sigma_e^2. It is
            # blind to the pixel's own shear, and holds the shear's variance inside it. Pooling by count
            # and not by w^2 keeps chi^2 at 1 where the weights are themselves inverse variances.
            scatter = count * (power / np.where(observed, w2, 1) - np.abs(shear) ** 2) / 2
            spare = (count - 1).sum(axis=(1, 2), where=observed)
            if np.any(spare <= _LEAST_DEGREES_OF_FREEDOM * observed.sum(axis=(1, 2))):
                raise LensfieldError(
                    "Most pixels hold a single galaxy or none, so shape noise cannot be told from shear. "
                    "Use larger pixels, or give shape_noise."
                )
            shape_noise = np.sqrt(scatter.sum(axis=(1, 2)).clip(0) / spare)
        variance = shape_noise[:, None, None] ** 2 / np.where(observed, count, np.nan)
        maps = ShearMaps.from_arrays(
            shear.real, shear.imag, variance, self.patch, effective_count=None if measured else count
        )
        return maps, shape_noise
