"""Random convergence fields in periodic boxes, and patches of sky cut from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.interpolate import make_interp_spline

from lensfield.arrays import Array
from lensfield.sky.fourier import fast_shape, shear_from_convergence, wave_vectors
from lensfield.sky.patch import Patch, block_mean


@dataclass(frozen=True, eq=False)
class Sky:
    """Noiseless `kappa` (bin, y, x) and `shear` (bin, 2, y, x), averaged over the cells of `patch`."""

    patch: Patch
    kappa: Array
    shear: Array

    def coarsened(self, factor: int) -> "Sky":
        """The means over blocks of `factor` x `factor` cells."""
        return Sky(
            self.patch.refined(1 / factor), block_mean(self.kappa, factor), block_mean(self.shear, factor)
        )


Skies = Callable[[np.random.Generator], Sky]
"""Draws one sky on each call."""


def _matrix_roots(matrices: Array) -> Array:
    """Symmetric square roots of (..., n, n), with negative eigenvalues set to zero."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(values.clip(0))[..., None, :] @ vectors.mT


def _on_box(
    ell: Array, table: Array, patch: Patch, margin_deg: float
) -> tuple[tuple[int, int], Array, Array]:
    """A box wider than `patch`; `table` (ell, ...) at its modes, as (..., y, x); and the cells' window."""
    box = fast_shape(n + np.radians(margin_deg) / patch.pixel for n in patch.shape)
    ell_x, ell_y = wave_vectors(box, patch.pixel)
    values = make_interp_spline(np.log(ell), table)(np.log(np.hypot(ell_x, ell_y).clip(ell[0], ell[-1])))
    window = np.sinc(ell_x * patch.pixel / (2 * np.pi)) * np.sinc(ell_y * patch.pixel / (2 * np.pi))
    return box, np.moveaxis(values, (0, 1), (-2, -1)), window


def _skies(patch: Patch, box: tuple[int, int], root: Array, transform: Callable[[Array], Array]) -> Skies:
    """Skies whose convergence is `transform` of the Gaussian field with modes `root` (bin, bin, y, x)."""
    root, (ny, nx) = np.ascontiguousarray(root, np.float32), patch.shape

    def draw(rng: np.random.Generator) -> Sky:
        white = fft.rfft2(rng.standard_normal((len(root), *box), np.float32))
        kappa = transform(fft.irfft2(np.stack([(row * white).sum(axis=0) for row in root]), box))
        return Sky(patch, kappa[..., :ny, :nx].copy(), shear_from_convergence(kappa)[..., :ny, :nx].copy())

    return draw


def gaussian_skies(ell: Array, spectra: Array, patch: Patch, *, margin_deg: float = 8.0) -> Skies:
    """Gaussian skies with `spectra` (bin, bin, ell) on the cells of `patch`.

    Each is cut from a periodic box that is wider by `margin_deg`. The cells hold no power beyond their
    own Nyquist frequency, so make them several times finer than the pixels of the analysis.
    """
    box, root, window = _on_box(ell, _matrix_roots(np.moveaxis(spectra, -1, 0)), patch, margin_deg)
    window[0, 0] = 0
    return _skies(patch, box, root * window / patch.pixel, lambda field: field)


def lognormal_skies(
    ell: Array, spectra: Array, shifts: Array, patch: Patch, *, margin_deg: float = 8.0
) -> Skies:
    """Like `gaussian_skies`, but log-normal in each cell, with minima at minus `shifts`.

    The box's mean convergence varies too, by the power of the modes that are longer than the box: they
    scale all the small-scale structure up or down together.
    """
    box, power, window = _on_box(ell, np.moveaxis(spectra, -1, 0), patch, margin_deg)
    inside = np.hypot(*np.ix_(*((np.arange(16) + 0.5) / 16 * np.pi / (n * patch.pixel) for n in box)))
    power[..., 0, 0] = make_interp_spline(ell, spectra, k=1, axis=-1)(inside.ravel()).mean(axis=-1)
    relative = (
        fft.irfft2(power * (window / patch.pixel) ** 2, box) / np.outer(shifts, shifts)[..., None, None]
    )
    log_correlation = np.log1p(relative.clip(-0.9))
    root = _matrix_roots(fft.rfft2(log_correlation).real.T.astype(np.float32)).T
    scale = np.asarray(shifts, np.float32)[:, None, None]
    variance = fft.irfft2(np.square(root).sum(axis=1), box)[:, :1, :1]
    return _skies(patch, box, root, lambda field: scale * np.expm1(field - variance / 2))
