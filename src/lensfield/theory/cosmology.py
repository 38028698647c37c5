"""Cosmological parameters, and the distances and matter power that CAMB gives for them.

Lengths are comoving Mpc/h and wavenumbers h/Mpc.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline, RectBivariateSpline

from lensfield.arrays import Array
from lensfield.errors import LensfieldError

NonlinearModel = Literal["takahashi", "mead2020", "mead2020_feedback", "linear"]

HUBBLE_DISTANCE = 2997.92458
"""c / H0 in Mpc/h."""

MAX_REDSHIFT = 10.0

_RANGES = {
    "Omega_m": (0.05, 1.0),
    "Omega_b": (0.01, 0.2),
    "h": (0.4, 1.2),
    "n_s": (0.6, 1.4),
    "sigma8": (0.2, 1.8),
}


@dataclass(frozen=True, kw_only=True)
class Cosmology:
    """Flat LCDM with massless neutrinos. The defaults are WMAP9's."""

    Omega_m: float = 0.279
    Omega_b: float = 0.046
    h: float = 0.7
    n_s: float = 0.97
    sigma8: float = 0.82
    nonlinear: NonlinearModel = "takahashi"

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise LensfieldError(f"{name} is {value}; it must lie between {low} and {high}.")
        if self.Omega_b >= self.Omega_m:
            raise LensfieldError("Omega_b must be less than Omega_m, which counts the baryons too.")
        if self.nonlinear not in (models := get_args(NonlinearModel)):
            raise LensfieldError(f"nonlinear is {self.nonlinear!r}; choose one of {', '.join(models)}.")


@dataclass(frozen=True, eq=False)
class MatterTable:
    """Distances `chi` at redshifts `z`, and matter power in (Mpc/h)^3 shaped (z, k)."""

    Omega_m: float
    z: Array
    chi: Array
    k: Array
    linear: Array
    nonlinear: Array

    def distance(self, z: ArrayLike) -> Array:
        """Comoving distance to redshift `z`."""
        if np.max(z) > self.z[-1] * (1 + 1e-9):
            raise LensfieldError(
                f"Redshift {np.max(z):g} is beyond the matter table, which ends at {self.z[-1]:g}."
            )
        return self._distance(z)

    def redshift(self, chi: ArrayLike) -> Array:
        """Redshift at comoving distance `chi`."""
        return self._redshift(chi)

    def power(self, k: ArrayLike, z: ArrayLike, *, linear: bool = False) -> Array:
        """P(k, z) at pairs of values, which broadcast. Beyond the table's k it is a power law."""
        spline = self._log_linear if linear else self._log_nonlinear
        log_k, z = np.broadcast_arrays(np.log(k), np.asarray(z, float))
        inside = np.clip(log_k, *np.log(self.k[[0, -1]]))
        log_power = np.asarray(spline.ev(z, inside))
        beyond = log_k != inside
        log_power[beyond] += spline.ev(z[beyond], inside[beyond], dy=1) * (log_k - inside)[beyond]
        return np.exp(log_power)

    @cached_property
    def _distance(self) -> CubicSpline:
        return CubicSpline(self.z, self.chi)

    @cached_property
    def _redshift(self) -> CubicSpline:
        return CubicSpline(self.chi, self.z)

    @cached_property
    def _log_linear(self) -> RectBivariateSpline:
        return RectBivariateSpline(self.z, np.log(self.k), np.log(self.linear))

    @cached_property
    def _log_nonlinear(self) -> RectBivariateSpline:
        return RectBivariateSpline(self.z, np.log(self.k), np.log(self.nonlinear))


def run_camb(cosmology: Cosmology, *, k_max: float = 100.0) -> MatterTable:
    """Tabulate distances and matter power up to `MAX_REDSHIFT` and `k_max`."""
    import camb  # slow to import, and not needed when the table is cached

    h, nonlinear = cosmology.h, cosmology.nonlinear
    z = np.expm1(np.linspace(0, np.log1p(MAX_REDSHIFT), 49))
    params = camb.set_params(
        H0=100 * h,
        ombh2=cosmology.Omega_b * h**2,
        omch2=(cosmology.Omega_m - cosmology.Omega_b) * h**2,
        mnu=0.0,
        num_massive_neutrinos=0,
        ns=cosmology.n_s,
        halofit_version="takahashi" if nonlinear == "linear" else nonlinear,
        WantCls=False,
    )
    params.set_matter_power(redshifts=z[::-1], kmax=k_max * h, nonlinear=True, silent=True)
    results = camb.get_transfer_functions(params)
    # The transfer functions do not depend on A_s, so one run serves to normalise to sigma8.
    results.calc_power_spectra()
    results.Params.InitPower.As *= (cosmology.sigma8 / results.get_sigma8_0()) ** 2
    results.calc_power_spectra()
    k, _, linear = results.get_linear_matter_power_spectrum()
    power = linear if nonlinear == "linear" else results.get_nonlinear_matter_power_spectrum()[2]
    return MatterTable(cosmology.Omega_m, z, results.comoving_radial_distance(z) * h, k, linear, power)
