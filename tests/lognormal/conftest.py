import numpy as np
import pytest

from lensfield import reference_shifts
from lensfield.mocks.survey import hsc_like_sources


@pytest.fixture(scope="session")
def shifts(matter):
    """Those of the four HSC-like bins, for 3' pixels."""
    return reference_shifts(matter, hsc_like_sources(), 1.5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
