"""`lensfield mock`: a simulated survey as a shape catalog, with a configuration that analyses it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lensfield.arrays import Array
from lensfield.catalog.calibration import per_bin
from lensfield.errors import LensfieldError
from lensfield.files.cache import matter_table
from lensfield.files.maps import write_images
from lensfield.files.output import output_folder
from lensfield.files.tables import write_catalog
from lensfield.mocks.survey import Survey, random_holes
from lensfield.model.noise import check_bins
from lensfield.model.response import ELL
from lensfield.pdf.shift import predicted_shifts
from lensfield.pipeline.config import Config, ConfigLike, load_config
from lensfield.pipeline.inputs import DEFAULT_PIXEL_ARCMIN, build_patch, load_shear, load_sources
from lensfield.pipeline.section import PatchSection
from lensfield.progress import Progress, silent
from lensfield.sky.patch import check_pixel, check_radius, check_size
from lensfield.theory.cosmology import MatterTable
from lensfield.theory.sources import Sources
from lensfield.theory.spectra import limber_spectra

FILES = ("shapes.fits", "true_kappa.fits", "run.yaml")
DEFAULT_DENSITY = 4.0  # per square arcminute in each bin: about HSC's


@dataclass(frozen=True, eq=False)
class Simulation:
    """The `survey` that a configuration describes, its true `amplitudes`, and the theory behind it."""

    survey: Survey
    amplitudes: Array
    matter: MatterTable
    sources: Sources


def configured_simulation(config: Config, progress: Progress = silent) -> Simulation:
    """The `mock` section's survey. Unless it gives a `patch`, that is the configured data's own."""
    section, sources = config.mock, load_sources(config.sources)
    n_bins, given = sources.n_bins, section.galaxies_per_arcmin2
    density = per_bin(given or DEFAULT_DENSITY, n_bins, "galaxies_per_arcmin2")[:, None, None]
    if section.patch is None and (config.catalog or config.shear_maps):
        maps = load_shear(config, progress).maps
        check_bins(maps, n_bins)
        patch, equivalent = maps.patch, section.shape_noise**2 / maps.variance.clip(1e-12)
        density = density * maps.mask if given else equivalent / patch.pixel_arcmin**2
    else:
        patch = build_patch(section.patch or PatchSection(), config.pixel_arcmin or DEFAULT_PIXEL_ARCMIN)
        check_pixel(patch.pixel_arcmin)
        check_size(n_bins, patch.shape)
        check_radius(np.hypot(*patch.shape) * patch.pixel / 2)
    density = density * random_holes(patch.shape, section.holes, 2.0, np.random.default_rng(config.seed))

    matter, truth = matter_table(config.cosmology.build()), per_bin(section.amplitudes, n_bins, "amplitudes")
    spectra = np.outer(truth, truth)[..., None] * limber_spectra(matter, sources, ELL)
    shifts = None
    if section.shifts is not None:
        if section.sky == "gaussian":
            raise LensfieldError("A Gaussian sky has no shifts: remove mock.shifts, or set sky: lognormal.")
        shifts = per_bin(section.shifts, n_bins, "mock.shifts")
    elif section.sky == "lognormal":
        radius = np.clip(patch.pixel_arcmin / section.cells_per_pixel / np.sqrt(np.pi), 0.3, 30)
        shifts = truth * predicted_shifts(matter, sources, float(radius))
    survey = Survey(patch, ELL, spectra, shifts, density, section.shape_noise, section.cells_per_pixel)
    return Simulation(survey, truth, matter, sources)


def mock(config: ConfigLike, *, force: bool = False, progress: Progress = silent) -> Path:
    """Write a mock catalog into the subfolder mock of `output`. Return the configuration that analyses it."""
    config, step = load_config(config), "Simulating a catalog"
    output = config.output / "mock"
    with output_folder(output, FILES, overwrite=force) as folder:
        survey = configured_simulation(config, progress).survey
        progress(step, 0.2)
        catalog, kappa = survey.catalog(np.random.default_rng([config.seed, 0]))
        progress(step, 0.8)
        write_catalog(folder / "shapes.fits", catalog)
        write_images(folder / "true_kappa.fits", survey.patch, {"KAPPA": kappa})
        ra, dec = survey.patch.plane.ra, survey.patch.plane.dec
        height, width = (np.multiply(survey.patch.shape, survey.patch.pixel_arcmin) / 60).tolist()
        source: dict[str, object] = {"file": output / "shapes.fits"}
        if survey.patch.offset == (0, 0):
            source["patch"] = {"ra": ra, "dec": dec, "width_deg": width, "height_deg": height}
        changes = {"catalog": source, "shear_maps": None, "pixel_arcmin": survey.patch.pixel_arcmin}
        analysis = load_config(dict(config) | changes | {"output": output / "run"})
        (folder / "run.yaml").write_text(analysis.to_yaml(), encoding="utf-8")
        progress(step, 1.0)
    return output / "run.yaml"
