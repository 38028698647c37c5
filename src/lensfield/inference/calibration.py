"""Error bars for a sky that is not Gaussian.

The Gaussian likelihood's score is quadratic in the data, so its mean is zero for any field with the
right spectra, and the estimate is unbiased. Only the score's variance J is wrong: it equals the
information F for a Gaussian field, and is larger for a real one. J is measured on mocks of the survey,
and the likelihood is stretched so that its curvature becomes F J^-1 F, the inverse of the estimate's
true covariance. Priors are applied after that.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from lensfield.arrays import Array
from lensfield.mocks.fields import Skies, lognormal_skies
from lensfield.model import gaussian
from lensfield.model.modes import convolve
from lensfield.model.parameters import Parameters, linearise
from lensfield.model.response import ELL, pixel_variance
from lensfield.pdf.shift import predicted_shifts
from lensfield.progress import Progress
from lensfield.sky.patch import Patch, block_mean
from lensfield.theory.cosmology import MatterTable
from lensfield.theory.sources import Sources
from lensfield.theory.spectra import limber_spectra
from lensfield.threads import thread_map

SkyModel = Callable[[Array, Patch], Skies]
"""Given spectra on `ELL` and a patch, skies on its pixels or on a whole number of cells per pixel."""

WIDTH_ERROR = 0.05
"""Mocks are added until the calibrated widths have at most this relative Monte Carlo error."""

_LEAST_MOCKS, _MOST_MOCKS = 300, 3000
_TOLERANCE = 2e-2  # of each mock's solve; its error is far below the scatter that is being measured


def calibration_skies(matter: MatterTable, sources: Sources) -> SkyModel:
    """Log-normal skies whose shifts the one-point theory predicts.

    The scatter of a patch's power comes mostly from its response to long modes, which is quasi-linear. So
    the shifts are the theory's own, without the correction to the small-scale skewness of N-body maps.
    """
    fiducial = limber_spectra(matter, sources, ELL)

    def skies(spectra: Array, patch: Patch) -> Skies:
        cells = patch.refined(2)
        scale = np.sqrt(pixel_variance(spectra, cells.pixel) / pixel_variance(fiducial, cells.pixel))
        radius = np.clip(cells.pixel_arcmin / np.sqrt(np.pi), 0.5, 30)
        margin = np.clip(np.degrees(min(patch.shape) * patch.pixel), 1, 5)
        shifts = scale * predicted_shifts(matter, sources, float(radius))
        return lognormal_skies(ELL, spectra, shifts, cells, margin_deg=float(margin))

    return skies


@dataclass(frozen=True, eq=False)
class Sandwich:
    """F and J at `centre`, the number of mocks behind J, and the relative error that they leave in widths."""

    centre: Array
    information: Array
    score_variance: Array
    mocks: int
    width_error: float

    def adjusted(self, log_likelihood: Callable[[Array], Array], steps: Array) -> Callable[[Array], Array]:
        """The stretched `log_likelihood` of points (n, parameter). `steps` serve its numerical gradient."""
        # Directions in which F and J are both diagonal, and J is `inflation` times F. The stretch is about
        # the centre and not the peak, which a parameter that the data do not constrain need not have.
        inflation, basis = linalg.eigh(self.score_variance, self.information)
        inflation, inverse = inflation.clip(1), np.linalg.inv(basis)  # a real sky is not quieter than that
        shrink, shrink_twice = (basis / inflation**power @ inverse for power in (0.5, 1))
        above, below = log_likelihood(self.centre + np.r_[np.diag(steps), -np.diag(steps)]).reshape(2, -1)
        slope = (above - below) / (2 * steps) @ (shrink_twice - shrink)

        def stretched(values: Array) -> Array:
            offsets = values - self.centre
            return log_likelihood(self.centre + offsets @ shrink.T) + offsets @ slope

        return stretched


@jax.jit
def _responses(derivatives: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """dS x and x^T dS x / 2, for each parameter's dS."""
    images = jax.lax.map(lambda derivative: convolve(derivative, x), derivatives)
    return images, jnp.matmul(images.reshape(len(images), -1), x.ravel(), precision="highest") / 2


def measure_sandwich(
    model: gaussian.GaussianModel,
    parameters: Parameters,
    centre: Array,
    patch: Patch,
    sky_model: SkyModel,
    rng: np.random.Generator,
    progress: Progress,
) -> Sandwich:
    """F and J at the parameter values `centre`, with mocks that have the survey's own mask and noise."""
    step = "Calibrating the errors"
    progress(step, 0.0)
    spectra, jacobian = linearise(parameters, centre)
    operators = gaussian.covariance(model, spectra.astype(np.float32))
    slopes = np.moveaxis(jacobian, -1, 0).astype(np.float32)
    derivatives = jnp.stack([gaussian.covariance(model, slope).signal for slope in slopes])

    # The mean of the observed and the expected information: (dS x)^T C^-1 (dS x) / 2, with x = C^-1 d.
    images = np.asarray(_responses(derivatives, gaussian.solve(model, operators, model.data, 1e-3))[0])
    solved = np.array(list(thread_map(lambda image: gaussian.solve(model, operators, image, 1e-3), images)))
    information = np.tensordot(images.astype(float), solved, ((1, 2, 3), (1, 2, 3))) / 2
    # A sliver of the prior's precision keeps the directions that the data do not constrain as they are.
    floor = np.diag(1e-3 / (parameters.high - parameters.low) ** 2)
    information = (information + information.T) / 2 + floor

    skies, noise = sky_model(spectra, patch), np.sqrt(np.asarray(model.noise))

    def mock_score(rng: np.random.Generator) -> Array:
        sky = skies(rng)
        shear = block_mean(sky.shear, sky.patch.shape[0] // patch.shape[0]).reshape(noise.shape)
        data = (shear + noise * rng.standard_normal(noise.shape, np.float32)).astype(np.float32)
        return np.asarray(
            _responses(derivatives, gaussian.solve(model, operators, data, _TOLERANCE))[1], float
        )

    scores: list[Array] = []
    wanted = _LEAST_MOCKS
    while len(scores) < wanted:
        for score in thread_map(mock_score, rng.spawn(wanted - len(scores))):
            scores.append(score)
            progress(step, len(scores) / wanted)
        error = _width_error(np.array(scores), information)
        if error > WIDTH_ERROR:
            wanted = min(_MOST_MOCKS, int(wanted * np.clip((error / WIDTH_ERROR) ** 2, 1.2, 2)))
    variance = np.atleast_2d(np.cov(np.transpose(scores))) + floor
    return Sandwich(centre, information, variance, len(scores), error)


def _width_error(scores: Array, information: Array) -> float:
    """The largest relative standard error among the standard deviations of the mocks' estimates."""
    squares = np.square(np.linalg.solve(information, (scores - scores.mean(axis=0)).T))
    relative = squares.std(axis=1) / squares.mean(axis=1).clip(np.finfo(float).tiny)
    return float(relative.max() / (2 * np.sqrt(len(scores))))
