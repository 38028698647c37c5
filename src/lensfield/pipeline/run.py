"""`lensfield run`: from a configuration to the posterior, the maps and the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.files.cache import matter_table
from lensfield.files.maps import write_images, write_shear_maps
from lensfield.files.output import output_folder, read_summary, write_summary
from lensfield.files.results import samples_dataset, write_posterior, write_posterior_maps
from lensfield.inference import checks
from lensfield.inference.calibration import SkyModel, calibration_skies
from lensfield.inference.marginal import gaussian_posterior
from lensfield.inference.posterior import Posterior, PosteriorMaps
from lensfield.inference.realisations import check_map_settings, gaussian_maps
from lensfield.model.noise import check_bins
from lensfield.model.parameters import AMPLITUDE_PRIOR, Parameters, amplitudes, linearise
from lensfield.model.response import ELL
from lensfield.pipeline.config import Config, ConfigLike, load_config
from lensfield.pipeline.inputs import Observation, load_shear, load_sources
from lensfield.pipeline.lognormal import (
    CHECKPOINT,
    lognormal_entries,
    refuse_unfinished_run,
    sample_lognormal,
)
from lensfield.pipeline.report import render_run_report
from lensfield.pipeline.section import refuse_unknown
from lensfield.progress import Progress, silent
from lensfield.sky.shear import ShearMaps, kaiser_squires
from lensfield.theory.sources import Sources
from lensfield.theory.spectra import limber_spectra

FILES = (
    "summary.json",
    "posterior.nc",
    "kappa.fits",
    "gamma.fits",
    "data.fits",
    "kaiser_squires.fits",
    "report.html",
    "config.yaml",
)


@dataclass(frozen=True, eq=False)
class RunResult:
    """The `output` folder, and its `summary` as summary.json holds it."""

    output: Path
    summary: Mapping[str, Any]

    @classmethod
    def read(cls, output: Path) -> "RunResult":
        return cls(output, read_summary(output))


@dataclass(frozen=True, eq=False)
class Fit:
    """What a model gives, with any further entries of summary.json and groups of posterior.nc."""

    posterior: Posterior
    maps: PosteriorMaps
    parameter_entries: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    summary_entries: Mapping[str, Any] = field(default_factory=dict)
    groups: Mapping[str, xr.Dataset] = field(default_factory=dict)


def configured_amplitudes(config: Config, fiducial: Array) -> Parameters:
    """The amplitudes of `fiducial`, under the configuration's priors."""
    names = amplitudes(fiducial).names
    try:
        refuse_unknown(config.priors, ("A", *names))
    except ValueError as error:
        raise LensfieldError(f"priors: {error}") from error
    low, high = np.transpose(
        [config.priors.get(name, config.priors.get("A", AMPLITUDE_PRIOR)) for name in names]
    )
    return amplitudes(fiducial, (low, high))


def _fit_gaussian(
    config: Config, maps: ShearMaps, parameters: Parameters, skies: SkyModel | None, progress: Progress
) -> Fit:
    systematics = config.systematics.build()
    check_map_settings(maps, config.maps.oversample, config.maps.draws, systematics)
    common: dict[str, Any] = {"systematics": systematics, "seed": config.seed, "progress": progress}
    posterior = gaussian_posterior(maps, parameters, calibration=skies, tolerance=config.tolerance, **common)
    fields = gaussian_maps(maps, parameters, posterior, **dict(config.maps), **common)
    record = posterior.calibration
    plain = record.uncalibrated if record else posterior
    entries = {
        name: {"sd_gaussian": sd, "mean_gaussian": mean}
        for name, sd, mean in zip(plain.names, plain.sd, plain.mean, strict=True)
    }
    if record is None:
        return Fit(posterior, fields, entries, {"calibration": None})
    summary = {"calibration": {"mocks": record.mocks, "width_error": record.width_error}}
    return Fit(
        posterior, fields, entries, summary, {"uncalibrated": samples_dataset(plain.names, plain.samples)}
    )


def run(
    config: ConfigLike,
    *,
    force: bool = False,
    resume: bool = False,
    truth: Mapping[str, float] | None = None,
    progress: Progress = silent,
) -> RunResult:
    """Analyse the configuration's catalog or maps, and write the results to its `output` folder.

    Earlier results there are an error, unless `force` replaces them or `resume` accepts them as this
    configuration's own, and goes on with their chains if it has any. For a simulation, `truth` gives
    parameter values to show beside the result.
    """
    config = load_config(config)
    if force and resume:
        raise LensfieldError("Give either --force, to start again, or --resume, to go on; not both.")
    checkpoint = config.output / CHECKPOINT
    if not (force or resume):
        refuse_unfinished_run(config)
    sampled = config.model == "lognormal" and checkpoint.exists()
    if resume and (config.output / "summary.json").exists() and not sampled:
        _check_unchanged(config)  # there is no chain to go on with, and the inputs may be newer: run again
    cosmology, sources = config.cosmology.build(), load_sources(config.sources)
    with output_folder(config.output, FILES, overwrite=force or resume) as folder:
        observation = load_shear(config, progress)
        maps = observation.maps
        check_bins(maps, sources.n_bins)
        progress("Computing the theory", 0.0)
        matter = matter_table(cosmology)
        parameters = configured_amplitudes(config, limber_spectra(matter, sources, ELL))
        progress("Computing the theory", 1.0)
        if force:
            checkpoint.unlink(missing_ok=True)
        if config.model == "lognormal":
            chains = sample_lognormal(config, maps, parameters, matter, sources, progress)
            fit = Fit(chains.posterior, chains.maps, *lognormal_entries(config, maps, chains))
        else:
            skies = calibration_skies(matter, sources) if config.calibrate_errors else None
            fit = _fit_gaussian(config, maps, parameters, skies, progress)

        progress("Writing the results", 0.0)
        spectra = linearise(parameters, np.array([fit.posterior[name].mean() for name in parameters.names]))[
            0
        ]
        powers = checks.band_powers(maps, spectra, config.systematics.build())
        write_summary(folder, _summary(config, observation, sources, fit, powers, truth or {}))
        write_posterior(folder / "posterior.nc", fit.posterior, powers, sources, fit.groups)
        write_posterior_maps(folder, fit.maps, fit.posterior.warnings)
        write_shear_maps(folder / "data.fits", maps)
        write_images(
            folder / "kaiser_squires.fits", maps.patch, dict(zip("EB", kaiser_squires(maps), strict=True))
        )
        (folder / "config.yaml").write_text(config.to_yaml(), encoding="utf-8")
        progress("Writing the results", 0.2)
        render_run_report(folder, folder)
        progress("Writing the results", 1.0)
    return RunResult.read(config.output)


def _check_unchanged(config: Config) -> None:
    stored = load_config(config.output / "config.yaml")
    if changed := [key for key, value in config if key != "output" and value != getattr(stored, key)]:
        raise LensfieldError(
            f"The results in {config.output} were made with other settings of {', '.join(changed)}, so they "
            "cannot be resumed. Replace them with --force, or choose another output."
        )


def _summary(
    config: Config,
    observation: Observation,
    sources: Sources,
    fit: Fit,
    powers: checks.BandPowers,
    truth: Mapping[str, float],
) -> dict[str, Any]:
    posterior, maps, catalog = fit.posterior, observation.maps, observation.catalog
    parameters = {
        name: {
            "mean": draws.mean(),
            "sd": draws.std(),
            **fit.parameter_entries.get(name, {}),
            "median": np.median(draws),
            "interval_68": np.quantile(draws, [0.15866, 0.84134]),
            "interval_95": np.quantile(draws, [0.025, 0.975]),
            "prior": [low, high],
            **({"truth": truth[name]} if name in truth else {}),
        }
        for name, draws, low, high in zip(
            posterior.names, posterior.draws.T, posterior.low, posterior.high, strict=True
        )
    }
    bins = {
        "mean_redshift": sources.mean_redshift,
        "area_deg2": maps.mask.sum(axis=(1, 2)) * np.degrees(maps.mean_pixel) ** 2,
    }
    if catalog is not None:
        bins |= {"galaxies": catalog.galaxies, "shape_noise": catalog.shape_noise}
    plane = maps.patch.plane
    return {
        "lensfield_version": version("lensfield"),
        "command": "run",
        "name": config.output.name,
        "model": config.model,
        "warnings": [
            *posterior.warnings,
            *checks.data_warnings(maps, powers),
            *checks.fit_warnings(posterior.chi2, posterior.degrees_of_freedom),
            *observation.warnings,
        ],
        "parameters": parameters,
        **fit.summary_entries,
        "monte_carlo_error": posterior.monte_carlo_error,
        "fit": {
            "chi2": posterior.chi2,
            "degrees_of_freedom": posterior.degrees_of_freedom,
            "p_value": checks.chi2_p_value(posterior.chi2, posterior.degrees_of_freedom),
            "e_minus_b_sigma": powers.e_minus_b(powers.measured),
            "b_mode_p_value": powers.b_mode_p_value(),
        },
        "patch": {
            "ra": plane.ra,
            "dec": plane.dec,
            "shape": maps.patch.shape,
            "pixel_arcmin": maps.patch.pixel_arcmin,
        },
        "bins": bins,
        "dropped_rows": dict(catalog.dropped) if catalog else {},
    }
