"""`lensfield validate`: many mocks through the analysis, and the bias and coverage of its posteriors."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lensfield.catalog.pixelise import pixelise
from lensfield.errors import LensfieldError
from lensfield.files.ledger import Ledger
from lensfield.files.output import output_folder, write_summary
from lensfield.inference.calibration import calibration_skies
from lensfield.inference.coverage import Outcomes, coverage_warnings, scores
from lensfield.inference.lognormal import lognormal_posterior
from lensfield.inference.marginal import gaussian_posterior
from lensfield.inference.posterior import Posterior
from lensfield.inference.sampling import Sampling
from lensfield.model.lognormal import CELLS_PER_PIXEL
from lensfield.model.response import ELL
from lensfield.pipeline.config import Config, ConfigLike, load_config
from lensfield.pipeline.lognormal import configured_shifts
from lensfield.pipeline.mock import Simulation, configured_simulation
from lensfield.pipeline.report import render_validation_report
from lensfield.pipeline.run import RunResult, configured_amplitudes
from lensfield.pipeline.workers import run_jobs
from lensfield.progress import Progress, silent
from lensfield.theory.spectra import limber_spectra

FILES = ("summary.json", "report.html", "config.yaml")


def _posterior(config: Config, simulation: Simulation, index: int) -> Posterior:
    """Mock number `index` depends on the seed and that number alone, wherever it runs."""
    rng, survey = np.random.default_rng([config.seed, index]), simulation.survey
    if config.validation.level == "maps":
        maps = survey.maps(rng)
    else:
        maps = pixelise(survey.catalog(rng)[0], survey.patch).maps
    matter, sources = simulation.matter, simulation.sources
    parameters = configured_amplitudes(config, limber_spectra(matter, sources, ELL))
    common: dict[str, Any] = {"systematics": config.systematics.build(), "seed": int(rng.integers(2**31))}
    if config.model == "gaussian":
        skies = calibration_skies(matter, sources) if config.calibrate_errors else None
        return gaussian_posterior(maps, parameters, calibration=skies, tolerance=config.tolerance, **common)
    shifts = configured_shifts(config.shifts, matter, sources, survey.patch.pixel_arcmin / CELLS_PER_PIXEL)
    fit = lognormal_posterior(maps, parameters, shifts, sampling=Sampling(**dict(config.sampler)), **common)
    if not fit.diagnostics.converged:
        raise LensfieldError(fit.posterior.warnings[0])
    return fit.posterior


def _analyse(shared: tuple[Config, Simulation], index: int) -> dict[str, Any]:
    config, simulation = shared
    with threadpool_limits(1):  # BLAS rounds differently on more threads, and Dask's workers have one
        posterior, truth = _posterior(config, simulation, index), simulation.amplitudes
    posteriors = {"result": posterior}
    if posterior.calibration:
        posteriors["uncalibrated"] = posterior.calibration.uncalibrated
    draws = {kind: posterior.draws[:, : len(truth)] for kind, posterior in posteriors.items()}
    return {
        kind: {
            "mean": x.mean(axis=0).tolist(),
            "sd": x.std(axis=0).tolist(),
            "rank": (x < truth).mean(axis=0).tolist(),
        }
        for kind, x in draws.items()
    }


def _fingerprint(config: Config, simulation: Simulation) -> str:
    """Of all that the mocks' results depend on. Their number and the workers may change between runs."""
    settings = config.model_dump_json(
        exclude={"output": True, "pdf": True, "validation": {"mocks", "workers", "scheduler"}}
    )
    arrays = np.float32(simulation.survey.density), simulation.sources.z, simulation.sources.weights
    return hashlib.sha256(settings.encode() + b"".join(array.tobytes() for array in arrays)).hexdigest()


def validate(config: ConfigLike, *, force: bool = False, progress: Progress = silent) -> RunResult:
    """Analyse many mocks as `run` would, and write their bias and coverage to the subfolder validate.

    Finished mocks are kept, so a second call goes on where the first stopped, and retries those that failed.
    `force` starts again.
    """
    config, step = load_config(config), "Analysing the mocks"
    section, output = config.validation, config.output / "validate"
    with output_folder(output, FILES, overwrite=True) as folder:
        simulation = configured_simulation(config, progress)
        names = list(configured_amplitudes(config, simulation.survey.spectra).names)
        ledger = Ledger.open(output / "mocks", _fingerprint(config, simulation), restart=force)
        records, failures = ledger.read(section.mocks), {}
        remaining = [index for index in range(section.mocks) if index not in records]
        progress(step, len(records) / section.mocks)
        for index, result in run_jobs(
            _analyse, (config, simulation), remaining, section.workers, section.scheduler
        ):
            if isinstance(result, BaseException):
                failures[index] = str(result) or type(result).__name__
            else:
                records[index] = result
                ledger.write(index, result)
            progress(step, (len(records) + len(failures)) / section.mocks)
        if len(records) < 3:
            raise LensfieldError(
                f"{len(failures)} of {section.mocks} mocks failed. The first: {failures[min(failures)]}"
            )
        summary = _summary(
            config, names, simulation, dict(sorted(records.items())), dict(sorted(failures.items()))
        )
        write_summary(folder, summary)
        (folder / "config.yaml").write_text(config.to_yaml(), encoding="utf-8")
        render_validation_report(folder, folder)
    return RunResult.read(output)


def _summary(
    config: Config,
    names: list[str],
    simulation: Simulation,
    records: Mapping[int, Any],
    failures: Mapping[int, str],
) -> dict[str, Any]:
    truth, levels = simulation.amplitudes, np.linspace(0, 1, 101)
    outcomes = {
        kind: Outcomes(
            *(np.array([record[kind][key] for record in records.values()]) for key in ("mean", "sd", "rank"))
        )
        for kind in next(iter(records.values()))
    }

    def table(outcomes: Outcomes) -> dict[str, Any]:
        columns = {"truth": truth, **scores(outcomes, truth), "p_p": outcomes.covered(levels).T}
        return {name: {key: values[i] for key, values in columns.items()} for i, name in enumerate(names)}

    failed = [
        f"Mock {index} failed, and is not in these figures: {reason}" for index, reason in failures.items()
    ]
    return {
        "lensfield_version": version("lensfield"),
        "command": "validate",
        "name": config.output.name,
        "model": config.model,
        "sky": config.mock.sky,
        "mocks": len(records),
        "failed": list(failures),
        "warnings": [*failed, *coverage_warnings(names, outcomes["result"], truth)],
        "parameters": table(outcomes["result"]),
        "uncalibrated": table(outcomes["uncalibrated"]) if "uncalibrated" in outcomes else None,
    }
