"""The Gaussian model's posterior of the parameters, with the field integrated out.

A closed-form likelihood gives the posterior's rough shape. Exact scores at points drawn from it correct
that shape, and more are added until the correction predicts unseen scores well enough. The corrected
likelihood is cheap, so it is sampled as it is: skewed, curved or cut by the prior.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.inference import importance
from lensfield.inference.calibration import SkyModel, measure_sandwich
from lensfield.inference.correction import Correction, fit_correction
from lensfield.inference.posterior import ErrorCalibration, Posterior, edge_warnings, representative
from lensfield.inference.whittle import Whittle
from lensfield.model import gaussian
from lensfield.model.parameters import Parameters, central_spectra, linearise
from lensfield.model.systematics import Systematics
from lensfield.progress import Progress, silent
from lensfield.sky.shear import ShearMaps
from lensfield.threads import thread_map

TOLERANCE = 0.04
"""The default Monte Carlo error of the means, in standard deviations. 625 independent samples give that."""

UNCALIBRATED = (
    "The error bars are not calibrated. They assume a Gaussian convergence field, and on a real, "
    "non-Gaussian sky the true errors can be several times larger."
)

DRAWS = 8192
_MAX_GRADIENT_ENTRIES = 1600  # points times parameters: the correction's cost grows as the cube of it
_DATA_TOLERANCE = 1e-3  # these leave errors below 0.01 standard deviations at 160 x 100 x 4 pixels
_PROBE_TOLERANCE = 3e-3
_REFERENCE_PIXELS = 64_000


@dataclass(frozen=True, eq=False)
class _ExactLikelihood:
    model: gaussian.GaussianModel
    parameters: Parameters
    pixel: float

    def _solve(self, operators: gaussian.Covariance, b: jax.Array | Array, tolerance: float) -> jax.Array:
        # A larger survey has smaller error bars, which the solver's own error must stay under.
        pixels = max(self.model.data.size / 2, _REFERENCE_PIXELS)
        return gaussian.solve(self.model, operators, b, tolerance * (_REFERENCE_PIXELS / pixels) ** 0.25)

    def rough_solution(self, values: Array) -> tuple[gaussian.Covariance, jax.Array]:
        """The operators at `values`, and C^-1 d to a percent."""
        operators = gaussian.covariance(self.model, linearise(self.parameters, values)[0].astype(np.float32))
        return operators, self._solve(operators, self.model.data, 1e-2)

    def chi2(self, values: Array) -> float:
        """d^T C^-1 d, whose error is the square of the solution's."""
        return float(np.sum(np.asarray(self.rough_solution(values)[1], float) * np.asarray(self.model.data)))

    def score(self, n_probes: int, values: Array, rng: np.random.Generator) -> Array:
        """An unbiased estimate of the log likelihood's gradient at `values`."""
        model = self.model
        spectra, jacobian = linearise(self.parameters, values)
        operators = gaussian.covariance(model, spectra.astype(np.float32))
        x = self._solve(operators, model.data, _DATA_TOLERANCE)
        signs = 2 * rng.integers(0, 2, (n_probes, *model.data.shape), np.int8) - 1
        probes = (signs * (np.asarray(model.taper) > 0)).astype(np.float32)
        solved = np.stack([self._solve(operators, probe, _PROBE_TOLERANCE) for probe in probes])
        noise = np.diag(np.asarray(model.typical_noise, float)[::2] * self.pixel**2)
        gradient = gaussian.score(model, operators, x, probes, solved, spectra + noise[..., None])
        return np.tensordot(gradient, jacobian, 3)


def _corrected(whittle: Whittle, correction: Correction, values: Array) -> Array:
    return whittle.terms(values) @ correction.scales + correction(values)


def _effort(n_pixels: int, tolerance: float) -> tuple[float, int, int]:
    """The error to aim at, the least number of points, and the probes at each. Small patches get more."""
    cheapness = _REFERENCE_PIXELS / n_pixels * min(1, (TOLERANCE / tolerance) ** 2)
    n_probes = max(cheapness / 2, (TOLERANCE / tolerance) ** 2 / 2)
    aim = min(tolerance, max(tolerance / cheapness**0.25, 0.02))
    return aim, int(np.clip(6 * cheapness, 6, 32)), int(np.clip(n_probes, 1, 32))


def gaussian_posterior(
    maps: ShearMaps,
    parameters: Parameters,
    *,
    calibration: SkyModel | None = None,
    systematics: Systematics | None = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
    progress: Progress = silent,
) -> Posterior:
    """The posterior of `parameters` given the shear `maps`, under a Gaussian prior on the convergence.

    With `calibration`, such as `calibration_skies` gives, the errors are widened to the scatter on those
    non-Gaussian skies, and the posterior before that is kept in the result's `calibration`.
    `tolerance` bounds the Monte Carlo error of each mean, in units of its standard deviation. Small
    patches cost little, and are solved several times more precisely than that.
    """
    if not 0 < tolerance <= 1:
        raise LensfieldError(f"tolerance is {tolerance}; it must be above 0 and at most 1.")
    step, rng = "Solving for the parameters", np.random.default_rng(seed)
    progress(step, 0.0)
    low, high = parameters.low, parameters.high
    model = gaussian.gaussian_model(maps, central_spectra(parameters), systematics or Systematics())
    exact = _ExactLikelihood(model, parameters, maps.mean_pixel)
    aim, least_points, n_probes = _effort(maps.variance.size, tolerance)

    whittle = Whittle.of(model, parameters)
    target = importance.Target(whittle, low, high)
    proposal = importance.adapt(target, None, rng)
    whittle = whittle.filled(*exact.rough_solution(target.to_box(proposal.mean)))
    target = importance.Target(whittle, low, high)
    proposal = importance.adapt(target, proposal, rng)

    points, error = np.empty((0, len(low))), np.inf
    scores: list[Array] = []
    while len(points) < least_points or (error > aim and points.size < _MAX_GRADIENT_ENTRIES):
        # Two points set the posterior's place; later rounds grow with the points so far.
        count = 2 if len(points) == 0 else max(2, len(points) // 4 * 2, (least_points - len(points)) // 2 * 2)
        draws, _ = importance.draw(target, proposal, importance.BATCH // 2, rng)
        new = representative(draws, min(count, 4 * len(points) + 2), rng)
        scores += thread_map(partial(exact.score, n_probes), new, rng.spawn(len(new)))
        points = np.concatenate([points, new])
        correction = fit_correction(points, np.array(scores), whittle.gradients(points), draws)
        target = importance.Target(partial(_corrected, whittle, correction), low, high)
        proposal, error = importance.adapt(target, proposal, rng), correction.error
        progress(step, 0.95 * min(len(points) / least_points, max(0.2, (aim / error) ** 2), 1))

    def sampled(target: importance.Target, proposal: importance.Proposal) -> Posterior:
        samples, effective = importance.draw(target, proposal, DRAWS, rng)
        total_error = float(np.hypot(error, effective**-0.5))
        warnings = edge_warnings(parameters.names, samples, low, high)
        if total_error > 1.5 * tolerance:
            warnings.insert(
                0,
                f"The posterior has not converged: its means may be off by {total_error:.2f} standard "
                f"deviations, and {tolerance:g} was asked for. Narrow the priors, or fix some parameters.",
            )
        chi2, count = exact.chi2(samples.mean(axis=0)), 2 * int(maps.mask.sum())
        return Posterior(
            parameters.names, samples[None], low, high, chi2, count, total_error, tuple(warnings)
        )

    plain = sampled(target, proposal)
    progress(step, 1.0)
    if calibration is None:
        return replace(plain, warnings=(*plain.warnings, UNCALIBRATED))
    sandwich = measure_sandwich(model, parameters, plain.mean, maps.patch, calibration, rng, progress)
    target = importance.Target(sandwich.adjusted(target.log_likelihood, 0.01 * plain.sd), low, high)
    widened = sampled(target, importance.adapt(target, proposal, rng))
    record = ErrorCalibration(plain, sandwich.mocks, sandwich.width_error)
    return replace(widened, chi2=plain.chi2, calibration=record)
