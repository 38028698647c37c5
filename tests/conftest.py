import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

# Keep CAMB tables between test runs, but out of the user's own cache.
os.environ.setdefault("LENSFIELD_CACHE", str(ROOT / ".lensfield_cache"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference values, which the repository may not hold."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs other people's data, in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def matter():
    from lensfield.files.cache import matter_table

    return matter_table()
