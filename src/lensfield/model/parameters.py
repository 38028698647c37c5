"""Parameters, their priors, and the spectra that they predict."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.model.response import ELL

AMPLITUDE_PRIOR = (0.5, 1.5)


@dataclass(frozen=True, eq=False)
class Parameters:
    """Named parameters with priors from `low` to `high`, uniform unless `normal` gives a mean and an sd.

    `spectra` is any differentiable JAX function from their values to C_ij, shaped (bin, bin, ELL). The bins
    of any maps other than shear come last. `shift_factors` likewise gives each bin's log-normal shift
    over its reference. `derived` gives further named values for draws shaped (draw, parameter).
    `logarithmic` names the parameters whose degeneracies are power laws, which speeds up the solver.
    `nuisance` names those whose priors are meant to bound them.
    """

    names: tuple[str, ...]
    low: Array
    high: Array
    spectra: Callable[[jax.Array], jax.Array]
    _: KW_ONLY
    normal: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    shift_factors: Callable[[jax.Array], jax.Array] | None = None
    derived: Callable[[Array], Mapping[str, Array]] | None = None
    logarithmic: tuple[str, ...] = ()
    nuisance: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for side in ("low", "high"):
            bounds = np.asarray(getattr(self, side), float)
            if bounds.size not in (1, len(self.names)):
                raise LensfieldError(f"The prior needs one {side} bound, or one for each of {self.names}.")
            object.__setattr__(self, side, np.broadcast_to(bounds, len(self.names)))
        if not np.all(np.isfinite(self.high - self.low) & (self.low < self.high)):
            raise LensfieldError("A prior runs from a finite lower bound to a larger, finite upper one.")
        if not set(self.normal) <= set(self.names) or any(not sd > 0 for _, sd in self.normal.values()):
            raise LensfieldError(f"A normal prior needs a positive sd, and one of the names {self.names}.")
        # As a Partial the function is an argument to `jit`, and its arrays do not force a new compilation.
        for name in ("spectra", "shift_factors"):
            if not isinstance(function := getattr(self, name), Partial | None):
                object.__setattr__(self, name, Partial(function))

    @property
    def normal_terms(self) -> Array:
        """The priors' means and inverse variances, shaped (2, parameter). Both are 0 for a uniform prior."""
        mean, sd = np.transpose([self.normal.get(name, (0, np.inf)) for name in self.names])
        return np.stack([mean, sd**-2.0])

    def named(self, values: ArrayLike) -> dict[str, float]:
        """One point's `values`, and those that they derive, by name."""
        point = np.array(values, float, ndmin=2)
        columns = dict(zip(self.names, point.T, strict=True)) | dict(
            self.derived(point) if self.derived else {}
        )
        return {name: float(column[0]) for name, column in columns.items()}


def _scaled(fiducial: jax.Array, values: jax.Array) -> jax.Array:
    return (values[:, None] * values)[..., None] * fiducial


def amplitudes(fiducial: ArrayLike, prior: tuple[ArrayLike, ArrayLike] = AMPLITUDE_PRIOR) -> Parameters:
    """One amplitude per bin, A_1, A_2, ...: C_ij = A_i A_j `fiducial`_ij, with `fiducial` given on `ELL`."""
    fiducial = np.asarray(fiducial, float)
    if fiducial.ndim != 3 or fiducial.shape != (len(fiducial), len(fiducial), ELL.size):
        raise LensfieldError(f"Spectra are shaped (bin, bin, {ELL.size}), on ELL; got {fiducial.shape}.")
    low, high = np.asarray(prior[0], float), np.asarray(prior[1], float)
    if np.any(low < 0):
        raise LensfieldError("The prior on an amplitude cannot reach below 0.")
    names = tuple(f"A_{number}" for number in range(1, len(fiducial) + 1))
    return Parameters(names, low, high, Partial(_scaled, fiducial))


@jax.jit
def _linearise(spectra: Partial, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    return spectra(values), jax.jacfwd(spectra)(values)


def linearise(parameters: Parameters, values: Array) -> tuple[Array, Array]:
    """The spectra at `values`, and their Jacobian shaped (bin, bin, ELL, parameter), in float64."""
    with jax.enable_x64():
        spectra, jacobian = _linearise(parameters.spectra, np.asarray(values, float))
    return np.asarray(spectra), np.asarray(jacobian)


@jax.jit
def _stacked(spectra: Partial, draws: jax.Array) -> jax.Array:
    return jax.vmap(spectra)(draws)


def mean_spectra(parameters: Parameters, draws: Array) -> Array:
    """The spectra's mean over 256 of the `draws`. On a curved ridge, the mean draw itself fits badly."""
    with jax.enable_x64():
        chosen = draws[np.arange(256) * len(draws) // 256, : len(parameters.names)]
        return np.mean(np.asarray(_stacked(parameters.spectra, chosen)), axis=0)


def central_spectra(parameters: Parameters) -> Array:
    """The spectra at the centre of the prior."""
    spectra = linearise(parameters, (parameters.low + parameters.high) / 2)[0]
    if spectra.shape != (*spectra.shape[:1] * 2, ELL.size) or not np.isfinite(spectra).all():
        raise LensfieldError(
            f"Spectra must be finite and shaped (bin, bin, {ELL.size}), on ELL; got shape {spectra.shape}."
        )
    return spectra
