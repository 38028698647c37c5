import numpy as np
import pytest
from scipy import stats

import lensfield as lf
from lensfield.inference.calibration import Sandwich, calibration_skies
from lensfield.mocks.fields import gaussian_skies, lognormal_skies
from lensfield.mocks.survey import mock_maps, random_holes
from lensfield.model.response import pixel_variance

PATCH = lf.Patch((40, 48), 3.0)
SOURCES = lf.Sources.planes([0.7])


@pytest.fixture(scope="module")
def plane(matter):
    return lf.limber_spectra(matter, SOURCES, lf.ELL)


def test_lognormal_skies_have_the_spectras_variance_and_the_shifts_skewness(spectra):
    shifts, smooth = np.array([0.02, 0.04]), spectra[1:3, 1:3] * np.exp(-((lf.ELL / 1200) ** 2))
    skies, rng = lognormal_skies(lf.ELL, smooth, shifts, PATCH, margin_deg=2), np.random.default_rng(0)
    kappa = np.array([skies(rng).kappa for _ in range(400)])
    variance = pixel_variance(smooth, PATCH.pixel)
    skewness = stats.lognorm(np.sqrt(np.log1p(variance / shifts**2))).stats("s")
    for power, expected in ((1, 0), (2, variance), (3, skewness * variance**1.5)):
        moments = np.mean(kappa**power, axis=(2, 3))
        assert np.all(np.abs(moments.mean(axis=0) - expected) < 3.2 * stats.sem(moments))
    assert np.all(kappa.min(axis=(0, 2, 3)) > -shifts)


def test_a_stretched_gaussian_keeps_its_peak_and_has_the_sandwich_covariance():
    rng = np.random.default_rng(0)
    root, extra = rng.normal(size=(2, 3, 3))
    information, peak = root @ root.T, rng.normal(size=3)
    variance = information + extra @ extra.T
    sandwich = Sandwich(peak + 1.5, information, variance, 0, 0.0)
    adjusted = sandwich.adjusted(
        stats.multivariate_normal(peak, np.linalg.inv(information)).logpdf, np.full(3, 1e-3)
    )
    expected = stats.multivariate_normal(
        peak, np.linalg.solve(information, np.linalg.solve(information, variance).T)
    )
    points = rng.normal(size=(20, 3))
    assert np.ptp(adjusted(points) - expected.logpdf(points)) < 1e-6


def test_gaussian_mocks_leave_the_errors_alone(plane):
    def skies(spectra, patch):
        return gaussian_skies(lf.ELL, spectra, patch.refined(3), margin_deg=3)

    rng = np.random.default_rng(1)
    maps = mock_maps(
        skies(plane, PATCH)(rng).coarsened(3), 100.0, rng, mask=random_holes(PATCH.shape, 0.2, 2, rng)
    )
    posterior = lf.gaussian_posterior(maps, lf.amplitudes(plane), calibration=skies)
    record = posterior.calibration
    assert record.width_error <= 0.05
    assert 0.98 < posterior.sd[0] / record.uncalibrated.sd[0] < 1 + 2.6 * record.width_error
    assert not any("not calibrated" in warning for warning in posterior.warnings)


def test_calibrated_errors_match_the_scatter_of_whole_analyses(matter, plane):
    model, rng, parameters = (
        calibration_skies(matter, SOURCES),
        np.random.default_rng(2),
        lf.amplitudes(plane, (0.2, 2.5)),
    )
    skies = model(plane, PATCH)
    surveys = [mock_maps(skies(rng).coarsened(2), 100.0, rng) for _ in range(40)]
    estimates = np.array([lf.gaussian_posterior(maps, parameters, tolerance=0.5).mean[0] for maps in surveys])
    posterior = lf.gaussian_posterior(surveys[np.abs(estimates - 1).argmin()], parameters, calibration=model)
    assert estimates.std() > 1.8 * posterior.calibration.uncalibrated.sd[0]
    assert 0.65 < estimates.std(ddof=1) / posterior.sd[0] < 1.35


def test_a_parameter_that_the_data_do_not_constrain_keeps_its_prior(matter, plane):
    rng, model = np.random.default_rng(3), calibration_skies(matter, SOURCES)
    maps = mock_maps(model(plane, PATCH)(rng).coarsened(2), 100.0, rng)
    parameters = lf.Parameters(("A", "idle"), [0.3, 0.0], [2.0, 1.0], lambda p: p[0] ** 2 * plane)
    posterior = lf.gaussian_posterior(maps, parameters, calibration=model)
    assert stats.kstest(posterior["idle"], "uniform").statistic < 0.03
    assert posterior.sd[0] > 1.5 * posterior.calibration.uncalibrated.sd[0]
