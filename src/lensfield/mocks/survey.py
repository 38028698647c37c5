"""Observing a simulated sky: as a catalog of noisy galaxy shapes, or straight as shear maps."""

import numpy as np
from numpy.typing import ArrayLike

from lensfield.arrays import Array
from lensfield.mocks.fields import Sky
from lensfield.sky.shear import ShearMaps
from lensfield.theory.sources import Sources

HSC_DENSITY = np.array([3.61, 5.20, 3.96, 2.06])
"""Galaxies per square arcminute in the four bins of HSC Year 3."""

SHAPE_NOISE = 0.26
"""The rms of one component of a galaxy's shape."""


def hsc_like_nz() -> tuple[Array, Array]:
    """Redshifts and n(z) of four gamma distributions with about the means and widths of HSC Year 3's."""
    z = np.arange(1, 161) * 0.025
    mean, width = np.array([[0.45, 0.77, 1.08, 1.33], [0.2, 0.17, 0.22, 0.28]])[..., None]
    shape = (mean / width) ** 2
    return z, np.exp((shape - 1) * np.log(z / mean) - shape * (z / mean - 1))


def hsc_like_sources() -> Sources:
    """The bins of `hsc_like_nz`."""
    return Sources.from_table(*hsc_like_nz())


def random_holes(shape: tuple[int, int], fraction: float, radius: float, rng: np.random.Generator) -> Array:
    """A mask (true where observed) with round holes of about `radius` pixels over `fraction` of it."""
    mask = np.ones(shape, bool)
    y, x = np.ogrid[: shape[0], : shape[1]]
    while mask.mean() > 1 - fraction:
        size = radius * rng.uniform(0.5, 1.5)
        mask &= (y - rng.uniform(0, shape[0])) ** 2 + (x - rng.uniform(0, shape[1])) ** 2 > size**2
    return mask


def _poisson_counts(sky: Sky, density: ArrayLike, mask: ArrayLike, rng: np.random.Generator) -> Array:
    expected = np.reshape(density, (-1, 1, 1)) * sky.patch.pixel_arcmin**2 * np.asarray(mask)
    return rng.poisson(expected, sky.kappa.shape)


def mock_maps(
    sky: Sky,
    density: ArrayLike,
    rng: np.random.Generator,
    *,
    shape_noise: float = SHAPE_NOISE,
    mask: ArrayLike = True,
) -> ShearMaps:
    """The sky's shear with the noise of `density` galaxies per square arcminute in each bin.

    `mask` multiplies the density in each cell, so it may also describe uneven depth.
    """
    counts = _poisson_counts(sky, density, mask, rng)
    variance = shape_noise**2 / np.maximum(counts, 1)
    shear = sky.shear + np.sqrt(variance)[:, None] * rng.standard_normal(sky.shear.shape)
    return ShearMaps.from_arrays(shear[:, 0], shear[:, 1], variance, sky.patch, mask=counts)


def mock_catalog(
    sky: Sky,
    density: ArrayLike,
    rng: np.random.Generator,
    *,
    shape_noise: float = SHAPE_NOISE,
    mask: ArrayLike = True,
) -> dict[str, Array]:
    """Columns ra, dec, e1, e2 and bin of galaxies at random places, as `mock_maps` describes them.

    Each has its cell's shear plus Gaussian noise, in its own West and North axes.
    """
    counts = _poisson_counts(sky, density, mask, rng)
    bins, row, column = np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape)
    x, y = (
        centres[row, column] + sky.patch.pixel * rng.uniform(-0.5, 0.5, bins.size)
        for centres in sky.patch.centres()
    )
    ra, dec = sky.patch.plane.deproject(x, y)
    shape = (sky.shear[:, 0] + 1j * sky.shear[:, 1])[bins, row, column] / sky.patch.plane.project(ra, dec)[2]
    e1, e2 = shape_noise * rng.standard_normal((2, bins.size))
    return {"ra": ra, "dec": dec, "e1": e1 + shape.real, "e2": e2 + shape.imag, "bin": bins + 1}
