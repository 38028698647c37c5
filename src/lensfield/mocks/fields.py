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


def gaussian_skies(
    ell: Array, spectra: Array, patch: Patch, *, margin_deg: float = 8.0
) -> Callable[[np.random.Generator], Sky]:
    """A function that draws Gaussian skies with `spectra` (bin, bin, ell) on the cells of `patch`.

    Each is cut from a periodic box that is wider by `margin_deg`. The cells hold no power beyond their
    own Nyquist frequency, so make them several times finer than the pixels of the analysis.
    """
    box = fast_shape(tuple(n + np.radians(margin_deg) / patch.pixel for n in patch.shape))
    ell_x, ell_y = wave_vectors(box, patch.pixel)
    values, vectors = np.linalg.eigh(np.moveaxis(spectra, -1, 0))
    roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.swapaxes(1, 2)
    root = make_interp_spline(np.log(ell), roots)(np.log(np.hypot(ell_x, ell_y).clip(ell[0], ell[-1])))
    window = np.sinc(ell_x * patch.pixel / (2 * np.pi)) * np.sinc(ell_y * patch.pixel / (2 * np.pi))
    window[0, 0] = 0
    colour = np.ascontiguousarray(np.moveaxis(root, (2, 3), (0, 1)) * window / patch.pixel, np.float32)
    ny, nx = patch.shape

    def draw(rng: np.random.Generator) -> Sky:
        white = fft.rfft2(rng.standard_normal((len(spectra), *box), np.float32))
        kappa = fft.irfft2(np.stack([(row * white).sum(axis=0) for row in colour]), box)
        return Sky(patch, kappa[..., :ny, :nx].copy(), shear_from_convergence(kappa)[..., :ny, :nx].copy())

    return draw
