"""How the latents' best values follow the parameters: -H_ll^-1 H_lp, with H the posterior's Hessian."""

import jax
import numpy as np

from lensfield.arrays import Array
from lensfield.inference.samplers import Density, value_and_gradient
from lensfield.model.whitening import Whitening, dragged_part, whiten

_ITERATIONS = 6  # the whitened Hessian is round enough for these
_PROBE = 0.05  # the length of a finite difference, in whitened units


def measure_drag(
    density: Density, whitening: Whitening, position: jax.Array, directions: Array
) -> tuple[Array, int]:
    """The `drag` at one position, along orthonormal dense `directions` (rows); and the gradients spent.

    It is solved by conjugate gradients, with the whitening, which has no drag yet, as preconditioner.
    """
    latents_only = whitening._replace(dense=jax.device_put(np.zeros_like(whitening.dense)))
    index = jax.device_get(whitening.dense_index)
    gradient, count = np.asarray(value_and_gradient(density, whitening, position)[1]), 1

    def stretched(vector: Array) -> Array:
        return np.asarray(whiten(latents_only, vector))

    def hessian(vector: Array, length: float) -> Array:
        """W H `vector`, where that has this `length` once whitened."""
        nonlocal count
        count, scale = count + 1, np.float32(_PROBE / length)
        moved = value_and_gradient(density, whitening, np.asarray(position) + scale * vector)[1]
        return stretched((gradient - np.asarray(moved)) / scale)

    result = np.zeros(whitening.drag.shape, np.float32)
    for along in directions:
        unit = np.zeros_like(gradient)
        unit[index] = along
        direction = residual = -hessian(unit, 1 / float(along @ np.asarray(whitening.dense) @ along))
        solution, norm = np.zeros_like(gradient), np.vdot(residual, residual)
        for _ in range(_ITERATIONS if norm > 0 else 0):
            step = stretched(direction)
            image = hessian(step, float(np.linalg.norm(direction)))
            if not (curvature := np.vdot(direction, image)) > 0.1 * np.vdot(direction, direction):
                break  # the posterior is not concave here, and the solution so far is the safe one
            solution, residual = solution + norm / curvature * step, residual - norm / curvature * image
            norm, earlier = np.vdot(residual, residual), norm
            direction = residual + norm / earlier * direction
        result += np.multiply.outer(along, dragged_part(whitening, solution))
    return result, count
