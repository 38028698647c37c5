"""Independent draws from a cheap density on a box, by adaptive importance sampling.

The box is mapped to all of space so that its uniform prior becomes a unit normal. There a posterior is
close to Gaussian even where the prior cuts it, and a Student-t proposal on Sobol points fits it well.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from lensfield.arrays import Array

BATCH = 1024
_DEGREES_OF_FREEDOM = 8
_MAX_STAGES = 60
_MAX_DRAWS = 2**19


class Proposal(NamedTuple):
    """The mean and the covariance's Cholesky factor, in the unbounded coordinates."""

    mean: Array
    factor: Array


@dataclass(frozen=True)
class Target:
    """A log likelihood of points (n, parameter), under a uniform prior from `low` to `high`."""

    log_likelihood: Callable[[Array], Array]
    low: Array
    high: Array

    def to_box(self, unbounded: Array) -> Array:
        return self.low + (self.high - self.low) * special.ndtr(unbounded)


def _effective_size(log_weights: Array) -> float:
    return float(1 / np.square(special.softmax(log_weights)).sum())


def _propose(target: Target, proposal: Proposal, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Unbounded points and their log weights."""
    size, nu = len(proposal.mean), _DEGREES_OF_FREEDOM
    uniform = qmc.Sobol(size + 1, rng=rng).random(count).clip(1e-12, 1 - 1e-12)
    # A sum of exponentials would cost Sobol dimensions, and the exact chi^2 quantile is slow: tabulate it.
    levels = special.ndtr(np.linspace(-7.5, 7.5, 512))
    chi2 = np.interp(uniform[:, 0], levels, 2 * special.gammaincinv(nu / 2, levels))
    offsets = special.ndtri(uniform[:, 1:]) * np.sqrt(nu / chi2)[:, None]
    points = proposal.mean + offsets @ proposal.factor.T
    log_proposal = -(nu + size) / 2 * np.log1p(np.square(offsets).sum(axis=1) / nu)
    log_posterior = target.log_likelihood(target.to_box(points)) - np.square(points).sum(axis=1) / 2
    return points, np.nan_to_num(log_posterior - log_proposal, nan=-np.inf)


def adapt(target: Target, proposal: Proposal | None, rng: np.random.Generator) -> Proposal:
    """Move `proposal` (default: the prior) onto the posterior, by moments of tempered weights."""
    size = len(target.low)
    proposal = proposal or Proposal(np.zeros(size), np.eye(size))
    count = BATCH * 2 ** max(0, int(np.ceil(np.log2(size / 4))))
    for _ in range(_MAX_STAGES):
        points, log_weights = _propose(target, proposal, count, rng)
        log_weights, power = np.maximum(log_weights - log_weights.max(), -1e30), 1.0
        while _effective_size(power * log_weights) < count / 8:
            power *= 0.7
        weights = special.softmax(power * log_weights)
        mean = weights @ points
        factor = np.linalg.cholesky((points - mean).T * weights @ (points - mean))
        step = np.linalg.solve(proposal.factor, np.c_[mean - proposal.mean, factor - proposal.factor])
        proposal = Proposal(mean, factor)
        if power == 1 or np.abs(step).max() < 0.15:
            break
    return proposal


def draw(target: Target, proposal: Proposal, count: int, rng: np.random.Generator) -> tuple[Array, float]:
    """`count` equally weighted draws, and the effective number behind them: `count` or more, if it can."""
    points, log_weights = _propose(target, proposal, 2 * count, rng)
    while _effective_size(log_weights) < count and len(points) < _MAX_DRAWS:
        more_points, more_weights = _propose(target, proposal, len(points), rng)
        points, log_weights = np.concatenate([points, more_points]), np.append(log_weights, more_weights)
    # Systematic resampling adds little noise, and least along the direction in which the points are sorted.
    order = np.argsort(points.sum(axis=1))
    cumulative = special.softmax(log_weights[order]).cumsum()
    chosen = order[np.searchsorted(cumulative[:-1], (np.arange(count) + rng.uniform()) / count)]
    return target.to_box(points[rng.permutation(chosen)]), _effective_size(log_weights)
