"""A small random catalog, and a comparison of maps, for the tests of readers and of pixelising."""

import numpy as np


def random_catalog(count=6000, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "ra": rng.uniform(149.7, 150.3, count),
        "dec": rng.uniform(2.0, 2.4, count),
        "e1": rng.normal(0.01, 0.3, count),
        "e2": rng.normal(-0.02, 0.3, count),
        "weight": rng.uniform(0.2, 2, count),
        "bin": rng.integers(1, 3, count),
    }


def assert_same_maps(first, second, tolerance=1e-10):
    assert first.patch.shape == second.patch.shape
    np.testing.assert_allclose(first.shear, second.shear, atol=tolerance)
    np.testing.assert_allclose(first.variance, second.variance, rtol=tolerance)
