"""The noise that the likelihood assigns to each pixel."""

import numpy as np

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.model.response import subpixel_variance
from lensfield.model.systematics import Systematics
from lensfield.sky.shear import ShearMaps


def check_bins(maps: ShearMaps, n_bins: int) -> None:
    """Refuse a theory for another number of bins than the maps have."""
    if n_bins != maps.n_bins:
        raise LensfieldError(
            f"The shear has {maps.n_bins} tomographic bin(s) and the sources have {n_bins}. "
            "Give one n(z) or source plane for each bin, and check the catalog's bin column or z_edges."
        )


def noise_variance(maps: ShearMaps, spectra: Array, systematics: Systematics) -> Array:
    """The variance of one shear component, shaped (bin, y, x) and infinite in masked pixels.

    Density-induced noise is the shear's variance inside a pixel over the effective number of galaxies.
    Shape noise measured from a catalog holds it already, and then the maps carry no such number.
    """
    check_bins(maps, len(spectra))
    variance = maps.variance
    if systematics.density_noise and maps.effective_count is not None:
        inside = subpixel_variance(spectra, maps.mean_pixel)[:, None, None]
        variance = variance + inside / np.where(maps.mask, maps.effective_count, 1)
    if variance.min() <= 0:
        raise LensfieldError("The maps have no noise at all. Give a shape noise, or turn density_noise on.")
    return variance
