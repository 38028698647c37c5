"""Running sums over the galaxies in each pixel, and the shear and noise that follow from them."""

from dataclasses import replace

import numpy as np

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.sky.patch import Patch, check_radius, check_size
from lensfield.sky.shear import ShearMaps

_LEAST_DEGREES_OF_FREEDOM = 0.5  # per occupied pixel, for shape noise to be measured


class PixelSums:
    """Sums of w g, w^2 g and w + i w^2, w^3 + i w^2 |g|^2 in each pixel, in pairs as complex numbers.

    A `patch` with no pixels grows to hold every galaxy, with pixel corners on its tangent point.
    Any other keeps its shape, and galaxies outside it are left out.
    """

    def __init__(self, n_bins: int, patch: Patch) -> None:
        check_size(n_bins, patch.shape)
        self.patch, self._grows = patch, patch.shape == (0, 0)
        self.galaxies = np.zeros(n_bins, int)
        self._sums = np.zeros((4, n_bins, *patch.shape), complex)

    @property
    def _corner(self) -> Array:
        """(y, x) of the grid's lower corner, in pixels from the tangent point."""
        return np.subtract(self.patch.offset, np.divide(self.patch.shape, 2))

    def _grow(self, low: Array, high: Array) -> None:
        corner = self._corner if self._sums.size else low
        before, after = (corner - low).clip(0), (high - corner - self.patch.shape).clip(0)
        if before.any() or after.any():
            ny, nx = (before + self.patch.shape + after).astype(int).tolist()
            check_size(self.galaxies.size, (ny, nx))
            self._sums = np.pad(self._sums, [(0, 0), (0, 0), *np.c_[before, after].astype(int)])
            dy, dx = (corner - before + (ny / 2, nx / 2)).tolist()
            self.patch = replace(self.patch, shape=(ny, nx), offset=(dy, dx))

    def add(self, bins: Array, x: Array, y: Array, shear: Array, weight: Array | None) -> None:
        """Add galaxies at plane coordinates `x` and `y`, with complex `shear` in the plane's axes."""
        weight = np.ones(bins.size) if weight is None else weight.astype(float, copy=False)
        if self._grows:
            check_radius(np.sqrt(np.max(x * x + y * y)))
        y, x = y / self.patch.pixel, x / self.patch.pixel
        if self._grows:
            y, x = np.floor(y), np.floor(x)
            self._grow(np.array([y.min(), x.min()]), np.array([y.max(), x.max()]) + 1)
        (ny, nx), y, x = self.patch.shape, y - self._corner[0], x - self._corner[1]
        if not self._grows:
            inside = (y >= 0) & (y < ny) & (x >= 0) & (x < nx)
            bins, y, x, shear, weight = (values[inside] for values in (bins, y, x, shear, weight))
        index = (bins * ny + y.astype(np.intp)) * nx + x.astype(np.intp)
        terms = np.empty((4, bins.size), complex)
        np.multiply(weight, shear, out=terms[0])
        np.multiply(weight, terms[0], out=terms[1])
        terms[2].real, terms[2].imag = weight, (squared := weight * weight)
        terms[3].real, terms[3].imag = weight * squared, terms[0].real ** 2 + terms[0].imag ** 2
        for total, term in zip(self._sums.reshape(4, -1), terms, strict=True):
            np.add.at(total, index, term)
        self.galaxies += np.bincount(bins, minlength=self.galaxies.size)

    def maps(self, shape_noise: Array | None) -> tuple[ShearMaps, Array]:
        """The maps, and each bin's shape noise, which is measured unless given."""
        weighted, doubly_weighted, low_powers, high_powers = self._sums
        observed = low_powers.real > 0
        w, w2, w3 = np.where(observed, low_powers.real, 1), low_powers.imag, high_powers.real
        shear, count = weighted / w, w**2 / np.where(observed, w2, np.inf)
        measured = shape_noise is None
        if shape_noise is None:
            # sum w^2 |g - mean|^2 inside each pixel, over its expectation for unit variance. It is blind to
            # the pixel's own shear, and holds the shear's variance inside the pixel.
            scatter = high_powers.imag - 2 * (doubly_weighted * shear.conj()).real + w2 * np.abs(shear) ** 2
            expected = 2 * (w2 - 2 * w3 / w + (w2 / w) ** 2)
            spare = (count - 1).sum(axis=(1, 2), where=observed)
            if np.any(spare <= _LEAST_DEGREES_OF_FREEDOM * observed.sum(axis=(1, 2))):
                raise LensfieldError(
                    "Most pixels hold a single galaxy or none, so shape noise cannot be told from shear. "
                    "Use larger pixels, or give shape_noise."
                )
            shape_noise = np.sqrt(scatter.sum(axis=(1, 2)).clip(0) / expected.sum(axis=(1, 2)))
        variance = shape_noise[:, None, None] ** 2 / np.where(observed, count, np.nan)
        maps = ShearMaps.from_arrays(
            shear.real, shear.imag, variance, self.patch, effective_count=None if measured else count
        )
        return maps, shape_noise
