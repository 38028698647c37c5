import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from lensfield.arrays import ARCMIN
from lensfield.errors import LensfieldError
from lensfield.pdf.shift import lognormal_shift, predicted_moments, predicted_shifts
from lensfield.theory.sources import Sources
from lensfield.theory.spectra import limber_spectra


@given(shift=st.floats(1e-3, 0.1), width=st.floats(0.02, 1.5))
def test_shift_inverts_the_moments_of_scipys_lognormal(shift, width):
    variance, skewness = stats.lognorm(width, scale=shift * np.exp(-(width**2) / 2)).stats("vs")
    assert lognormal_shift(variance, skewness) == pytest.approx(shift, rel=1e-9)


@pytest.mark.parametrize("radius", [0.3, 1.0, 15.0])
def test_variance_equals_the_integral_over_the_angular_spectrum(matter, radius):
    z = np.linspace(0.01, 3, 300)
    sources = Sources.from_table(z, [z**2 * np.exp(-((z / z0) ** 1.5)) for z0 in (0.3, 0.7)])
    ell = np.geomspace(0.51, 300 / (radius * ARCMIN), 1500)
    x = ell * radius * ARCMIN
    power = np.einsum("iil->il", limber_spectra(matter, sources, ell - 0.5))  # flat sky: k = ell / chi
    expected = np.trapezoid(power * (ell * 2 * special.j1(x) / x) ** 2, np.log(ell)) / (2 * np.pi)
    assert predicted_moments(matter, sources, radius)[0] == pytest.approx(expected, rel=1e-3)


def test_shifts_rise_with_redshift_and_stay_above_the_empty_beam(matter):
    sources = Sources.planes([0.5, 1.0, 2.0])
    shifts = predicted_shifts(matter, sources, 0.5)
    assert np.all(np.diff(shifts) > 0)
    assert np.all(shifts < [0.018, 0.06, 0.17])  # int w dchi


def test_refusals(matter):
    with pytest.raises(LensfieldError, match="positive variance and skewness"):
        lognormal_shift(1e-4, -0.2)
    with pytest.raises(LensfieldError, match="between"):
        predicted_shifts(matter, Sources.planes([1.0]), 0.0)
