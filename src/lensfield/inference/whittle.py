"""A closed-form stand-in for the Gaussian likelihood: that of E-mode band powers on a periodic sky."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from lensfield.arrays import Array
from lensfield.inference.importance import BATCH
from lensfield.model.gaussian import Covariance, GaussianModel
from lensfield.model.modes import invert
from lensfield.model.parameters import Parameters
from lensfield.model.response import band_response
from lensfield.sky.fourier import band_weights, eb_modes, shear_kernels, wave_vectors

_BANDS = 24
_GROUPS = 6


@jax.jit
def _terms(
    spectra: jax.tree_util.Partial,
    values: jax.Array,
    response: jax.Array,
    noise: jax.Array,
    modes: jax.Array,
    power: jax.Array,
) -> jax.Array:
    signal = jnp.einsum("pijl,bl->ijbp", jax.vmap(spectra)(values), response)
    inverse, log_determinant = invert(signal + jnp.diag(noise)[..., None, None])
    by_band = jnp.stack([modes[:, None] * log_determinant, jnp.einsum("ijbp,ijb->bp", inverse, power)])
    groups = np.eye(_GROUPS)[np.arange(len(modes)) * _GROUPS // len(modes)]
    return -jnp.einsum("tbp,bg->ptg", by_band, groups).reshape(len(values), -1) / 2


@dataclass(frozen=True, eq=False)
class Whittle:
    """-2 ln L = sum_bands `modes` ln det C + tr(C^-1 `power`), where C = `response` spectra + `noise`."""

    parameters: Parameters
    grid: tuple[int, int]
    bands: Array  # (band, k_y, k_x)
    response: Array
    noise: Array
    modes: Array
    power: Array

    @classmethod
    def of(cls, model: GaussianModel, parameters: Parameters) -> "Whittle":
        """From the masked data as they stand."""
        grid = model.periodic.grid
        lowest = 2 * np.pi / max(grid)
        bands = band_weights(grid, 1.0, np.geomspace(0.99 * lowest, 4.5, _BANDS + 1))
        bands = bands[bands.any(axis=(1, 2))]
        counts = bands.sum(axis=(1, 2))
        kernels = shear_kernels(*wave_vectors(grid, 1.0)).astype(np.float32)
        response = band_response(jax.device_get(model.periodic), bands.mT, kernels.mT) / counts[:, None]
        taper = np.asarray(model.taper, float)
        modes = counts * np.square(taper).sum(axis=(1, 2)).mean() / np.prod(grid)
        empty = cls(
            parameters, grid, bands, response, np.asarray(model.typical_noise, float)[::2], modes, modes
        )
        return empty._measuring(taper * np.asarray(model.data))

    def filled(self, operators: Covariance, x: jax.Array) -> "Whittle":
        """From the periodic data (S + typical N) x, which give the exact quadratic term's gradient at x."""
        modes = np.einsum("abxy,byx->ayx", operators.total, np.fft.rfft2(x, self.grid))
        return self._measuring(np.fft.irfft2(modes, self.grid))

    def _measuring(self, shear: Array) -> "Whittle":
        e_modes = eb_modes(shear.reshape(-1, 2, *shear.shape[1:]), self.grid)[0]
        power = np.tensordot((e_modes[:, None] * e_modes.conj()).real, self.bands, ((2, 3), (1, 2)))
        return replace(self, power=power / np.prod(self.grid))

    def __call__(self, values: Array) -> Array:
        """ln L at `values`, shaped (n, parameter)."""
        return self.terms(values).sum(axis=1)

    def terms(self, values: Array) -> Array:
        """ln L in parts, shaped (n, term): the determinant and the trace of each group of bands."""
        # Batches of one size need one compilation.
        padded = np.resize(values, (-(-len(values) // BATCH), BATCH, values.shape[1]))
        with jax.enable_x64():
            arrays = self.response, self.noise, self.modes, self.power
            parts = [_terms(self.parameters.spectra, batch, *arrays) for batch in padded]
        return np.concatenate(parts)[: len(values)]

    def gradients(self, values: Array) -> Array:
        """The terms' gradients (n, parameter, term), by central differences, which are ample in float64."""
        steps = 1e-6 * (self.parameters.high - self.parameters.low)
        shifted = values[:, None] + np.multiply.outer([1, -1], np.diag(steps))[:, None]
        above, below = self.terms(shifted.reshape(-1, len(steps))).reshape(2, *values.shape, -1)
        return (above - below) / (2 * steps[:, None])
