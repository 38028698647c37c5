"""Warm-up: the chains fall into the posterior, measure its curvature together, and find their step size.

While they settle, gradients are large, so the whitening fitted to them is cautious, and all but holds the
parameters at their starting values. Once the curvature stops falling, longer windows measure it properly.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from lensfield.arrays import Array
from lensfield.inference.chain import Chain, langevin_block, nuts_block
from lensfield.inference.drag import measure_drag
from lensfield.inference.samplers import Density, particle_at, value_and_gradient
from lensfield.model.whitening import Curvature, Whitening, fitted, measure_curvature
from lensfield.threads import thread_map

STEP = 0.8
"""The first step size, which blow-ups lower. Step times frequency must stay below 3.5."""

_MEMORY = 1.0  # short, to carry off the energy of the fall
_SETTLING_BLOCKS = 3, 60  # the least and the most
_NUTS_BLOCKS = 24
_NUTS_ACCEPTANCE = 0.85


class Warmup(NamedTuple):
    """The chains and their common whitening, at some `stage` of the warm-up or after it."""

    chains: tuple[Chain, ...]
    whitening: Whitening
    curvature: Curvature  # the mean over this stage's blocks; while settling, that of the last one
    stage: int = 0
    blocks: int = 0  # in this stage
    draws: Array = np.empty(0)  # of the dense entries, in this stage

    @property
    def frozen(self) -> bool:
        return any(chain.frozen for chain in self.chains)

    def refitted(self, density: Density, whitening: Whitening, *, done: bool) -> "Warmup":
        """With a new whitening, which makes the earlier blow-ups moot."""

        def renewed(chain: Chain) -> Chain:
            particle = particle_at(density, whitening, chain.particle.position, chain.particle.momentum)
            return chain._replace(particle=particle, step=STEP, gradients=chain.gradients + 1)

        chains = tuple(thread_map(renewed, self.chains))
        return Warmup(chains, whitening, self.curvature, self.stage + done, 0 if done else self.blocks)


def _mean(curvatures: list[Curvature]) -> Curvature:
    return jax.tree.map(lambda *values: np.mean(values, axis=0), *curvatures)


def _langevin_round(density: Density, state: Warmup, rng: np.random.Generator, *, settled: bool) -> Warmup:
    """After a block of each chain, with the curvature that those blocks met."""

    def advance(chain: Chain, rng: np.random.Generator) -> tuple[Chain, Curvature, Array]:
        chain, draws, steps = langevin_block(
            density, state.whitening, chain, rng, memory=_MEMORY, settled=settled
        )
        samples = [measure_curvature(state.whitening, step.gradient, step.dense_gradients) for step in steps]
        return chain, _mean(samples or [state.curvature]), draws

    moved = thread_map(advance, state.chains, rng.spawn(len(state.chains)))
    chains, curvatures, draws = zip(*moved, strict=True)
    so_far = np.concatenate([state.draws.reshape(-1, len(state.whitening.dense)), *draws])
    return state._replace(
        chains=chains, curvature=_mean(list(curvatures)), blocks=state.blocks + 1, draws=so_far
    )


def _cautious(whitening: Whitening, curvature: Curvature) -> Whitening:
    """A few gradients leave the dense matrix singular, so lean on its diagonal."""
    dense = (curvature.dense + np.diag(curvature.dense.diagonal())) / 2
    return fitted(whitening, curvature._replace(dense=dense), np.empty(0))


def begin(density: Density, whitening: Whitening, positions: Array, rng: np.random.Generator) -> Warmup:
    """Chains at `positions`, with a first whitening from the gradients there."""
    samples = []
    for position in positions:
        _, gradient, dense = value_and_gradient(density, whitening, jax.device_put(position))
        samples.append(measure_curvature(whitening, gradient, np.asarray(dense)[None]))
    curvature = jax.tree.map(partial(np.nan_to_num, posinf=1e30, neginf=0), _mean(samples))
    whitening = _cautious(whitening, curvature)
    momenta = rng.standard_normal(positions.shape, np.float32) / positions[0].size ** 0.5
    particles = (
        particle_at(density, whitening, *jax.device_put(pair))
        for pair in zip(positions, momenta, strict=True)
    )
    return Warmup(tuple(Chain(particle, STEP, gradients=2) for particle in particles), whitening, curvature)


def _settle(density: Density, before: Warmup, rng: np.random.Generator) -> Warmup:
    state = _langevin_round(density, before, rng, settled=False)
    bands = zip(state.curvature.bands, before.curvature.bands, strict=True)
    falling = any(now.mean() < 0.8 * earlier.mean() for now, earlier in bands)
    return state.refitted(
        density, _cautious(state.whitening, state.curvature), done=state.blocks >= _SETTLING_BLOCKS[falling]
    )


def _measure(window: int, density: Density, before: Warmup, rng: np.random.Generator) -> Warmup:
    """Average the curvature over `window` blocks, of all chains together."""
    state = _langevin_round(density, before, rng, settled=True)
    if before.blocks:
        mean = jax.tree.map(
            lambda old, new: old + (new - old) / state.blocks, before.curvature, state.curvature
        )
        state = state._replace(curvature=mean)
    if state.blocks < max(2, window / len(state.chains)):
        return state
    return state.refitted(density, fitted(state.whitening, state.curvature, state.draws), done=True)


def _fit_drag(density: Density, state: Warmup, rng: np.random.Generator) -> Warmup:
    # In the soft directions large responses cancel, so each is solved for by itself.
    values, vectors = np.linalg.eigh(state.curvature.dense)
    directions = vectors.T[values > 2]  # the rest are set by their priors

    def measure(chain: Chain) -> tuple[Array, Chain]:
        drag, gradients = measure_drag(density, state.whitening, chain.particle.position, directions)
        return drag, chain._replace(gradients=chain.gradients + gradients)

    drags, chains = zip(*thread_map(measure, state.chains), strict=True)
    whitening = state.whitening._replace(drag=jax.device_put(np.nan_to_num(sum(drags) / len(drags))))
    return state._replace(chains=chains).refitted(density, whitening, done=True)


def _tune_nuts(density: Density, state: Warmup, rng: np.random.Generator) -> Warmup:
    moved = thread_map(
        partial(nuts_block, density, state.whitening), state.chains, rng.spawn(len(state.chains))
    )
    chains, _, acceptances = zip(*moved, strict=True)
    blocks = state.blocks + 1
    step = chains[0].step * np.exp((np.mean(acceptances) - _NUTS_ACCEPTANCE) / np.sqrt(blocks))
    chains = tuple(chain._replace(step=float(step)) for chain in chains)
    return state._replace(chains=chains, stage=state.stage + (blocks == _NUTS_BLOCKS), blocks=blocks)


Stage = Callable[[Density, Warmup, np.random.Generator], Warmup]

_COMMON: list[Stage] = [_settle, partial(_measure, 8), _fit_drag, partial(_measure, 20)]

STAGES: dict[str, list[Stage]] = {"langevin": _COMMON, "nuts": [*_COMMON, _tune_nuts]}
"""Each advances the chains by one block, and moves on to the next stage when it is done."""
