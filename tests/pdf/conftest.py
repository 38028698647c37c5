import json

import numpy as np
import pytest
from scipy.integrate import quad

from lensfield.pdf import predict_pdf
from lensfield.theory.cosmology import HUBBLE_DISTANCE, MatterTable
from lensfield.theory.sources import Sources


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared / "reference/pdf.json").read_text())


@pytest.fixture(scope="session")
def reference_matter(shared):
    """The power-spectrum table behind the reference values, with its radiation-free distances."""
    with np.load(shared / "reference/power_spectrum.npz") as table:
        chi = [
            quad(lambda z: HUBBLE_DISTANCE / np.sqrt(0.279 * (1 + z) ** 3 + 0.721), 0, z)[0]
            for z in table["z"]
        ]
        return MatterTable(0.279, table["z"], np.array(chi), table["k"], table["pl"], table["pn"])


@pytest.fixture(scope="session")
def planes():
    return Sources.planes([0.62, 0.73, 0.85, 0.96, 1.1])


@pytest.fixture(scope="session")
def triple(matter, planes):
    """The paper's three nulled bins."""
    return predict_pdf(matter, planes, 15, nulled=True, bins=[3, 4, 5])
