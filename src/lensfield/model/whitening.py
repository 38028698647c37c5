"""Linear maps that make the posterior close to a unit normal: the samplers' preconditioner, x = T W u.

The data constrain long modes most, inside the footprint, and above all at peaks, where the exponential
is steep. So W damps the leading components by scale and by place: W = 1 - sum_b F_b^T M_b F_b. Filters
F_b, whose squares add up to one, take the latents to band-passed maps, each on the coarsest grid that
holds it. M_b = 1 - H_b^-1/2 is a map, with H_b the posterior's curvature there. That curvature is the
variance of the filtered gradient, so it is measured, and holds for any mask, noise or point transform.

The parameters and the box's mean convergence are the dense entries, on which W is a full matrix. T drags
the latents along with them, so that a change of amplitude need not spoil the fit to the data.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from lensfield.arrays import Array
from lensfield.model.adjoints import unit_weights
from lensfield.model.lognormal import CELLS_PER_PIXEL
from lensfield.model.modes import grid_of, multiplicity, to_maps, to_modes
from lensfield.sky.fourier import fast_shape, wave_vectors

_FINEST_PEAK = 0.6  # in units of the pixels' Nyquist frequency
_BAND_RATIO = 3.5
_COMPONENTS = (1, 2, 3)  # damped in the finest band, the next, and all others
_DRAGGED_COMPONENTS = 2
_SMOOTHING = 0.7  # cells of a band's grid
_DENSE_FREQUENCIES = 1.4, 3.2  # the least and the most; a step is unstable from about 4.3


class Band(NamedTuple):
    """F_b in the modes of the band's own grid, and M_b shaped (component, y, x)."""

    filter: jax.Array
    damping: jax.Array


class Whitening(NamedTuple):
    """W and T, for the positions of `model.lognormal`."""

    bands: tuple[Band, ...]
    dense_index: tuple[jax.Array, jax.Array]
    dense: jax.Array
    drag: jax.Array  # (dense entry, 2, component, k_x, k_y): the latents' response to each


class Curvature(NamedTuple):
    """Products of gradients, whose means over the posterior are its curvature."""

    bands: tuple[Array, ...]
    dense: Array


def _filters(grid: tuple[int, int]) -> Iterator[Array]:
    """Each band peaks `_BAND_RATIO` times lower than the last, and vanishes at its neighbours' peaks."""
    finest = _FINEST_PEAK / CELLS_PER_PIXEL
    level = np.log(np.pi * finest / np.hypot(*wave_vectors(grid, 1.0)).T.clip(1e-9)) / np.log(_BAND_RATIO)
    last = max(1, round(np.log(finest * min(grid) / 3) / np.log(_BAND_RATIO)))
    for band in range(last + 1):
        weights = np.cos(np.pi / 2 * (level.clip(0, last) - band).clip(-1, 1)).round(7)
        weights[0, 0] = 0
        reach = finest * _BAND_RATIO ** (1 - band) if band else 1
        ny, nx = np.minimum(grid, fast_shape(np.maximum(np.multiply(grid, reach), 4)))
        yield np.concatenate([weights[:, : ny // 2], weights[:, -(ny // 2) :]], axis=1)[: nx // 2 + 1]


def identity(n_parameters: int, latent_shape: tuple[int, ...]) -> Whitening:
    """W = T = 1, with the bands that suit latents of this shape."""
    _, n_bins, n_x, n_y = latent_shape
    bands = []
    for band, weights in enumerate(_filters((n_y, 2 * n_x - 2))):
        components, weights_32 = min(n_bins, _COMPONENTS[min(band, len(_COMPONENTS) - 1)]), _single(weights)
        bands.append(Band(weights_32, _single(np.zeros((components, *grid_of(weights_32))))))
    means = n_y * (-(-n_parameters // n_y) + n_x * np.arange(n_bins))
    index = np.divmod(np.r_[np.arange(n_parameters), means].astype(np.int32), n_y)
    size, components = n_parameters + n_bins, min(n_bins, _DRAGGED_COMPONENTS)
    drag = np.zeros((size, 2, components, n_x // CELLS_PER_PIXEL, n_y), np.float32)
    return Whitening(tuple(bands), jax.device_put(index), _single(np.eye(size)), _single(drag))


def _single(values: Array) -> jax.Array:
    return jax.device_put(values.astype(np.float32))


def _latents(whitening: Whitening, vector: jax.Array) -> jax.Array:
    finest = whitening.bands[0].filter
    return vector[len(vector) % len(finest) :].reshape(2, -1, *finest.shape)


def _with_latents(vector: jax.Array, latents: jax.Array) -> jax.Array:
    return jnp.concatenate([vector[: len(vector) % latents.shape[2]], latents.reshape(-1, vector.shape[1])])


def _filtered(band: Band, latents: jax.Array) -> jax.Array:
    (n_x, n_y), grid = band.filter.shape, grid_of(band.filter)
    part = latents[:, : len(band.damping), :n_x]
    if n_y < latents.shape[-1]:
        part = jnp.concatenate([part[..., : n_y // 2], part[..., -(n_y // 2) :]], axis=-1)
    return to_maps(jax.lax.complex(*(part * (band.filter * unit_weights(grid)))), grid)


@jax.jit
def whiten(whitening: Whitening, vector: jax.Array) -> jax.Array:
    """W `vector`. W is symmetric and positive definite."""
    result = latents = _latents(whitening, vector)
    for band in whitening.bands:
        grid = grid_of(band.filter)
        modes = to_modes(band.damping * _filtered(band, latents), grid)
        change = jnp.stack([modes.real, modes.imag]) * (band.filter / -unit_weights(grid))
        (rank, n_x), half = change.shape[1:3], grid[0] // 2
        if grid[0] == latents.shape[-1]:
            result = result.at[:, :rank, :n_x].add(change)
        else:
            result = result.at[:, :rank, :n_x, :half].add(change[..., :half])
            result = result.at[:, :rank, :n_x, -half:].add(change[..., half:])
    dense = jnp.matmul(whitening.dense, vector[whitening.dense_index], precision="highest")
    return _with_latents(vector, result).at[whitening.dense_index].set(dense)


def dragged_part(whitening: Whitening, vector: Any) -> jax.Array:
    """The entries of `vector` that T changes, shaped like one row of `drag`."""
    return _latents(whitening, vector)[:, : whitening.drag.shape[2], : whitening.drag.shape[3]]


def drag(whitening: Whitening, vector: jax.Array) -> jax.Array:
    """T `vector`."""
    change = jnp.tensordot(vector[whitening.dense_index], whitening.drag, 1, precision="highest")
    latents = _latents(whitening, vector).at[:, : change.shape[1], : change.shape[2]].add(change)
    return _with_latents(vector, latents)


def pull_back(whitening: Whitening, gradient: jax.Array) -> jax.Array:
    """T^T `gradient`."""
    change = jnp.tensordot(whitening.drag, dragged_part(whitening, gradient), 4, precision="highest")
    return gradient.at[whitening.dense_index].add(change)


@jax.jit
def _band_maps(whitening: Whitening, gradient: jax.Array) -> list[jax.Array]:
    return [_filtered(band, _latents(whitening, gradient)) for band in whitening.bands]


def measure_curvature(whitening: Whitening, gradient: jax.Array, dense_gradients: Array) -> Curvature:
    """An estimate from one whole `gradient`, and from the dense entries of several (gradient, entry)."""
    bands = tuple(
        np.square(maps) / np.sum(np.square(band.filter) * multiplicity(maps.shape[1:]))
        for band, maps in zip(whitening.bands, jax.device_get(_band_maps(whitening, gradient)), strict=True)
    )
    rows = np.asarray(dense_gradients, float)
    return Curvature(bands, rows.T @ rows / len(rows))


def _power(matrix: Array, exponent: float, least: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(least) ** exponent @ vectors.T


def fitted(whitening: Whitening, curvature: Curvature, draws: Array) -> Whitening:
    """W for a mean `curvature`, and the dense entries' `draws` (draw, entry), of which there may be none.

    Where the draws spread further than the curvature allows at fixed latents, the parameters have far to
    go, and are made to swing faster by that factor.
    """
    bands = []
    for band, values in zip(whitening.bands, curvature.bands, strict=True):
        smooth = ndimage.gaussian_filter(values, _SMOOTHING, mode="wrap", axes=(1, 2))
        bands.append(band._replace(damping=_single(1 - smooth.clip(1) ** -0.5)))
    scale = _power(curvature.dense, -0.5, 1)
    spread = np.cov(np.linalg.solve(scale, draws.T)) if len(draws) else np.eye(len(scale))
    values, vectors = np.linalg.eigh(spread)
    swing = scale @ vectors * np.sqrt(values.clip(0)).clip(*_DENSE_FREQUENCIES)
    dense = _power(swing @ swing.T, 0.5, 1e-30)
    return whitening._replace(bands=tuple(bands), dense=_single(dense))
