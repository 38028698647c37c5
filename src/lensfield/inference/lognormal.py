"""The log-normal model's joint posterior of parameters, shifts and maps."""

from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from scipy import special

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.inference import importance, warmup
from lensfield.inference.diagnostics import Diagnostics
from lensfield.inference.posterior import Posterior, PosteriorMaps, edge_warnings
from lensfield.inference.sampling import Checkpoint, Run, Sampling, Target, diagnose, sample
from lensfield.inference.whittle import Whittle
from lensfield.model import whitening
from lensfield.model.gaussian import gaussian_model
from lensfield.model.lognormal import (
    CELLS_PER_PIXEL,
    LognormalModel,
    log_density,
    lognormal_model,
    repair_size,
    sky_at,
)
from lensfield.model.parameters import Parameters, central_spectra
from lensfield.model.shifts import Shifts
from lensfield.model.systematics import Systematics
from lensfield.progress import Progress, silent
from lensfield.sky.shear import ShearMaps

REPAIR_LIMIT = 0.02
"""A repair that typically moves the spectra by more than this is a warning."""

_REPAIR_DRAWS = 32


@dataclass(frozen=True, eq=False)
class LognormalFit:
    """The `posterior` of the parameters and of the `maps`.

    `repair` holds, for some of the draws, the largest relative change of any spectrum that was needed to
    make a log-normal field with those parameters exist. `prior_kappa` (sky, bin, y, x) are skies with
    some of the draws' parameters, but not constrained by the data.
    """

    posterior: Posterior
    maps: PosteriorMaps
    diagnostics: Diagnostics
    shifts: Shifts
    repair: Array
    prior_kappa: Array


def _starts(
    model: LognormalModel,
    maps: ShearMaps,
    parameters: Parameters,
    systematics: Systematics,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Parameters from the Gaussian model's rough posterior; shifts and latents from their priors."""
    whittle = Whittle.of(gaussian_model(maps, central_spectra(parameters), systematics), parameters)
    proposal = importance.adapt(importance.Target(whittle, parameters.low, parameters.high), None, rng)
    positions = rng.standard_normal((count, *model.position_shape), np.float32)
    own = positions.reshape(count, -1)[:, : len(parameters.names)]
    own[:] = (proposal.mean + own @ proposal.factor.T).clip(-2, 2)
    return positions


def _prior_sky(model: LognormalModel, values: Array, oversample: int, rng: np.random.Generator) -> Array:
    position = rng.standard_normal(model.position_shape, np.float32)
    fraction: Array = (values - np.asarray(model.low)) / (np.asarray(model.high) - np.asarray(model.low))
    position.flat[: len(values)] = special.ndtri(fraction.clip(1e-9, 1 - 1e-9))
    # The uniform shear would be fitted to the data.
    alone = model._replace(uniform_shear=jax.device_put(np.zeros_like(model.uniform_shear)))
    return np.asarray(sky_at(alone, jax.device_put(position), oversample=oversample)[0], float)


def _maps(run: Run, maps: ShearMaps, oversample: int) -> PosteriorMaps:
    mean, square = np.mean([record.sums for record in run.records], axis=0) / run.blocks
    samples = np.concatenate([record.kept for record in run.records])
    return PosteriorMaps.from_fields(
        maps.patch.refined(oversample), mean, np.sqrt((square - mean**2).clip(0)), samples
    )


def _warnings(parameters: Parameters, draws: Array, found: Diagnostics, repair: Array) -> tuple[str, ...]:
    """The shifts' prior is meant to cut their posterior, so its edges are no cause for one."""
    if found.problem:
        warnings = [found.problem]
    else:
        own = draws[:, : len(parameters.names)]
        warnings = edge_warnings(parameters.names, own, parameters.low, parameters.high)
    if np.median(repair) > REPAIR_LIMIT:
        warnings.append(
            "No log-normal field has these spectra and shifts, and the nearest one's are off by up to "
            f"{np.median(repair):.0%}. That is common where the data leave the amplitudes loose; otherwise "
            "check the shifts, and each bin's n(z) and calibration."
        )
    return tuple(warnings)


def lognormal_posterior(
    maps: ShearMaps,
    parameters: Parameters,
    shifts: Shifts,
    *,
    sampling: Sampling | None = None,
    systematics: Systematics | None = None,
    oversample: int = 1,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> LognormalFit:
    """Sample `parameters`, `shifts` and the convergence, given the shear `maps` and a log-normal prior.

    Check `diagnostics.converged`; if it is false, the first of the warnings says why. An
    `oversample` of 2 gives the maps in the model's own cells.
    """
    sampling, systematics = sampling or Sampling(), systematics or Systematics()
    if oversample not in (1, CELLS_PER_PIXEL):
        raise LensfieldError(
            f"oversample is {oversample}; the log-normal model offers 1 or {CELLS_PER_PIXEL}."
        )
    progress("Warming up", 0.0)
    model, names = lognormal_model(maps, parameters, shifts, systematics), parameters.names + shifts.names
    shape = maps.n_bins, 3, *maps.patch.refined(oversample).shape
    low, high = np.concatenate([[parameters.low, parameters.high], shifts.bounds], axis=1)
    identity: dict[str, Any] = {
        "shear": maps.shear,
        "noise": np.asarray(model.weight[:, 0]),
        "pixels": maps.mean_pixel,
        "spectra": central_spectra(parameters),
        "priors": [low, high],
        "shifts": shifts.reference,
        "systematics": np.array(astuple(systematics), float),
        "oversample": oversample,
    }
    target = Target(
        Partial(log_density, model), names, partial(sky_at, model, oversample=oversample), shape, identity
    )
    rng = np.random.default_rng([seed, 3])
    positions = _starts(model, maps, parameters, systematics, sampling.chains, rng)
    start = warmup.begin(target.density, whitening.identity(len(names), model.latent_shape), positions, rng)
    run = sample(target, start, sampling, seed, checkpoint, progress)

    samples = low + (high - low) * special.ndtr(run.draws[..., : len(names)])
    draws, found = samples.reshape(-1, len(names)), diagnose(target, run, sampling)
    some = draws[:: -(-len(draws) // _REPAIR_DRAWS)]
    repair = np.array([repair_size(model, values) for values in some])
    warnings = _warnings(parameters, draws, found, repair)
    chi2 = sum(record.chi2 for record in run.records) / (run.blocks * len(run.records))
    error = float(max(found.ess.min(), 1) ** -0.5)
    posterior = Posterior(names, samples, low, high, chi2, 2 * int(maps.mask.sum()), error, warnings)
    skies = [_prior_sky(model, values, oversample, rng)[:, 0].copy() for values in some[::2]]
    return LognormalFit(posterior, _maps(run, maps, oversample), found, shifts, repair, np.array(skies))


def prior_mock(
    like: ShearMaps, parameters: Parameters, shifts: Array, values: Array, rng: np.random.Generator
) -> tuple[ShearMaps, Array]:
    """Shear maps with the pixels and noise of `like`, and their convergence, from the model's own prior."""
    model = lognormal_model(like, parameters, Shifts(shifts, "fixed"), Systematics())
    fields = _prior_sky(model, values, 1, rng)
    noise = np.sqrt(np.where(like.mask, like.variance, 0))[:, None] * rng.standard_normal(like.shear.shape)
    shear = fields[:, 1:] + noise
    return ShearMaps.from_arrays(shear[:, 0], shear[:, 1], like.variance, like.patch), fields[:, 0]
