"""The data that `lensfield pdf` compares with the theory: smoothed, nulled and measured."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lensfield.arrays import ARCMIN, Array
from lensfield.errors import LensfieldError
from lensfield.files.pdf_files import read_convergence_maps
from lensfield.pipeline.config import Config
from lensfield.pipeline.inputs import load_shear
from lensfield.pipeline.pdf_config import PdfSection
from lensfield.progress import Progress
from lensfield.sky.apertures import Aperture, shear_aperture_mass, smooth_convergence
from lensfield.sky.histograms import measure_pdf
from lensfield.theory.nulling import null

_REGIONS = (4, 40)  # the fewest and the most for the jackknife
_APERTURES_PER_REGION = 6


@dataclass(frozen=True, eq=False)
class SmoothedMaps:
    """The statistic in every source bin, shaped (bin, field, y, x), and its noise variance if known."""

    values: Array
    pixel_arcmin: float
    noise_variance: Array | None = None
    warnings: tuple[str, ...] = ()


def load_smoothed(
    config: Config, section: PdfSection, aperture: Aperture, n_bins: int, progress: Progress
) -> SmoothedMaps | None:
    """The configured convergence maps or observed shear, if there are any."""
    if (maps := section.convergence_maps) is not None:
        kappa, pixel = read_convergence_maps(maps.file, n_bins, maps.image, maps.pixel_arcmin)
        smoothed = SmoothedMaps(
            smooth_convergence(kappa, pixel, aperture, min_coverage=section.min_coverage), pixel
        )
    elif section.observed_shear:
        observation = load_shear(config, progress)
        shear = observation.maps
        if shear.n_bins != n_bins:
            raise LensfieldError(
                f"The shear has {shear.n_bins} bin(s) and the sources {n_bins}; make them match."
            )
        mass, variance = shear_aperture_mass(shear, aperture, min_coverage=section.min_coverage)
        noise = np.ma.masked_invalid(variance).mean(axis=(1, 2)).filled(np.nan)
        smoothed = SmoothedMaps(mass[:, None], shear.patch.pixel_arcmin, noise, observation.warnings)
    else:
        return None
    if not np.isfinite(smoothed.values).all(axis=0).any():
        raise LensfieldError(
            f"No aperture is {section.min_coverage:.0%} observed in every bin. "
            "Use a smaller radius, larger pixels or a lower min_coverage."
        )
    return smoothed


def measure(
    smoothed: SmoothedMaps, matrix: Array, bins: tuple[int, ...], aperture: Aperture
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Entries of summary.json, and arrays of pdf.npz, for the `bins` of the maps mixed by `matrix`."""
    maps = dict(zip(bins, null(matrix[np.subtract(bins, 1)], smoothed.values), strict=True))
    area = np.isfinite(maps[bins[0]]).sum() * (smoothed.pixel_arcmin * ARCMIN) ** 2
    apertures = area / (np.pi * aperture.radii[-1] ** 2)
    regions = int(np.clip(apertures / _APERTURES_PER_REGION, *_REGIONS))
    singles = {number: measure_pdf(values, regions=regions) for number, values in maps.items()}
    entries: dict[str, Any] = {
        "area_deg2": area * np.degrees(1) ** 2,
        "apertures": apertures,
        "jackknife_regions": regions,
    }
    for name in ("sigma", "skewness"):
        entries[name] = [getattr(single, name).value[0] for single in singles.values()]
        entries[f"{name}_error"] = [getattr(single, name).error[0] for single in singles.values()]
    histograms = {str(number): single for number, single in singles.items()}
    histograms |= {
        f"{a}_{b}": measure_pdf(maps[a], maps[b], cells=16, regions=regions) for a, b in pairwise(bins)
    }
    arrays = {}
    for key, histogram in histograms.items():
        arrays[f"measured_{key}"], arrays[f"measured_{key}_error"] = (
            histogram.density.value,
            histogram.density.error,
        )
        arrays[f"measured_{key}_axes"] = np.array(histogram.centres)
    return entries, arrays
