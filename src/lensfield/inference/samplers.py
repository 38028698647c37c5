"""The gradient samplers, and the one module that calls BlackJAX. They move in whitened coordinates.

Step sizes are in units where a unit normal oscillates with a period of 2 pi.
"""

from collections.abc import Callable
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import integrators

from lensfield.arrays import Array
from lensfield.model.whitening import Whitening, drag, pull_back, whiten

Density = Callable[[jax.Array], jax.Array]
"""ln of a density, as a `Partial`, so that its arrays are arguments to `jit`."""

GRADIENTS_PER_STEP = 3
"""Of the Langevin sampler."""

_MAX_TREE_DEPTH = 8


class Particle(NamedTuple):
    """A chain's state. The momentum is nearly a unit vector, and the force is the whitened gradient."""

    position: jax.Array
    momentum: jax.Array
    force: jax.Array
    log_density: jax.Array


class Step(NamedTuple):
    """The changes in a Langevin step, and some of its gradients."""

    energy_error: float
    potential_change: float
    dense_gradients: Array  # in the middle and at the end
    gradient: jax.Array  # at the end


class Transition(NamedTuple):
    """What a NUTS transition cost, and how it went."""

    gradients: int
    acceptance: float
    diverged: bool


@jax.jit
def value_and_gradient(density: Density, whitening: Whitening, position: jax.Array) -> tuple[jax.Array, ...]:
    """The log density, T^T times its gradient, and the dense entries of that."""
    value, gradient = jax.value_and_grad(density)(position)
    gradient = pull_back(whitening, gradient)
    return value, gradient, gradient[whitening.dense_index]


def particle_at(density: Density, whitening: Whitening, position: jax.Array, momentum: jax.Array) -> Particle:
    """This costs one gradient, and is needed whenever the whitening changes."""
    value, gradient, _ = value_and_gradient(density, whitening, position)
    return Particle(position, momentum, whiten(whitening, gradient), value)


_refresh = jax.jit(integrators.partially_refresh_momentum)


@jax.jit
def _shifted(whitening: Whitening, position: jax.Array, direction: jax.Array, length: float) -> jax.Array:
    return position + length * drag(whitening, direction)


@jax.jit
def _kicked(momentum: jax.Array, force: jax.Array, time: float) -> jax.Array:
    return momentum + time / momentum.size**0.5 * force


@jax.jit
def _kinetic_change(before: jax.Array, after: jax.Array) -> jax.Array:
    return before.size / 2 * jnp.sum((after - before) * (after + before))


def langevin_step(
    density: Density, whitening: Whitening, particle: Particle, key: Array, step: float, memory: float
) -> tuple[Particle, Step]:
    """MCLMC's refreshment, which fades the momentum over a time `memory`, and then a Hamiltonian step.

    There is no accept test. A second-order integrator then biases the amplitudes by a percent or two,
    whatever the area, since the curvature rises with the convergence. This one is of fourth order: its
    middle kick takes the force a little way downhill (Chin's force-gradient scheme).
    """

    def moved(position: jax.Array, direction: jax.Array, length: float) -> jax.Array:
        return _shifted(whitening, position, whiten(whitening, direction), length)

    fresh, half_drift = _refresh(particle.momentum, key, step, memory), step / 2 * particle.position.size**0.5
    momentum = _kicked(fresh, particle.force, step / 6)
    position = moved(particle.position, momentum, half_drift)
    downhill = moved(position, particle_at(density, whitening, position, momentum).force, step**2 / 24)
    _, gradient, middle = value_and_gradient(density, whitening, downhill)
    momentum = _kicked(momentum, whiten(whitening, gradient), 2 * step / 3)
    position = moved(position, momentum, half_drift)
    value, gradient, end = value_and_gradient(density, whitening, position)
    force = whiten(whitening, gradient)
    momentum = _kicked(momentum, force, step / 6)
    kinetic, potential = float(_kinetic_change(fresh, momentum)), float(particle.log_density) - float(value)
    found = Step(kinetic + potential, potential, np.array([middle, end]), gradient)
    return Particle(position, momentum, force, value), found


@jax.custom_vjp
def _displacement(whitening: Whitening, offset: jax.Array) -> jax.Array:
    return drag(whitening, whiten(whitening, offset))


_displacement.defvjp(
    lambda whitening, offset: (_displacement(whitening, offset), whitening),
    lambda whitening, gradient: (None, whiten(whitening, pull_back(whitening, gradient))),
)


@jax.jit
def _nuts(
    density: Density, whitening: Whitening, position: jax.Array, key: Array, step: float
) -> tuple[jax.Array, ...]:
    def moved(offset: jax.Array) -> jax.Array:
        return position + _displacement(whitening, offset.astype(position.dtype))

    # The sampler's own vectors are float64, since its energies are sums of up to millions of terms.
    sampler = blackjax.nuts(
        lambda offset: density(moved(offset)).astype(float),
        step,
        jnp.ones(position.size),
        max_num_doublings=_MAX_TREE_DEPTH,
        integrator=integrators.mclachlan,
    )
    state, info = sampler.step(key, sampler.init(jnp.zeros(position.shape)))
    return moved(state.position), 2 * info.num_integration_steps + 1, info.acceptance_rate, info.is_divergent


def nuts_transition(
    density: Density, whitening: Whitening, position: jax.Array, key: Array, step: float
) -> tuple[jax.Array, Transition]:
    """One exact No-U-Turn transition, with a two-gradient integrator that suits high dimensions."""
    with jax.enable_x64():
        position, gradients, acceptance, diverged = _nuts(density, whitening, position, key, step)
    return position, Transition(int(gradients), float(np.nan_to_num(acceptance)), bool(diverged))
