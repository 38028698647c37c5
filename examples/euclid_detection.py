"""With Euclid's noise, do joint nulled bins detect non-Gaussianity that single ones miss?

The best test of a density p against the Gaussian q of the same covariance reaches a significance of
sqrt(2 N KL) in N independent apertures, where KL = <ln p / q>. The first two bins, whose lenses are nearby,
are left out. N counts apertures that do not overlap.

    python examples/euclid_detection.py
"""

import numpy as np
from scipy import stats

from lensfield import matter_table
from lensfield.pdf import Aperture, predict_pdf
from lensfield.theory.euclid import GALAXIES_PER_ARCMIN2, SHAPE_NOISE, euclid_sources

AREA = 15_000 * np.radians(1) ** 2
BINS = range(3, 11)
DRAWS = 10_000


def divergence(distribution):
    """KL from the whitened third and fourth cumulants, which suffice when noise makes p nearly Gaussian."""
    cgf = distribution.cgf.transformed(np.linalg.inv(np.linalg.cholesky(distribution.cov())))
    third, fourth = (
        sum(cgf.cumulant(*index) ** 2 for index in np.ndindex((cgf.n_bins,) * n)) for n in (3, 4)
    )
    return third / 12 + fourth / 48


def sampled_divergence(distribution):
    """KL from the full density, with its standard error. Adding q / p - 1, of mean 0, removes most noise."""
    draws = distribution.rvs(DRAWS, random_state=0)
    log_ratio = distribution.logpdf(draws) - stats.multivariate_normal(cov=distribution.cov()).logpdf(draws)
    terms = log_ratio + np.expm1(-log_ratio)
    return terms.mean(), stats.sem(terms)


print("Significance in sigma")
print(f"{'Statistic':<14} Radius  Best single bin  Bins 3-10 jointly  The same, from the full density")
for statistic in ("convergence", "aperture_mass"):
    for radius in (10, 15):
        aperture = Aperture(radius, statistic)
        noise = aperture.noise_variance(SHAPE_NOISE, GALAXIES_PER_ARCMIN2 / 10)
        joint = predict_pdf(
            matter_table(),
            euclid_sources(),
            aperture,
            nulled=True,
            bins=BINS,
            noise_variance=noise,
            tolerance=1e-3,
        )
        count = AREA / (np.pi * aperture.radii[-1] ** 2)
        best = max(divergence(joint.marginal(number)) for number in BINS)
        sampled, error = sampled_divergence(joint)
        single, together, check = np.sqrt(2 * count * np.array([best, divergence(joint), sampled]))
        spread = check * error / sampled / 2
        print(f"{statistic:<14} {radius:5}' {single:16.3f} {together:18.1f} {check:17.1f} ± {spread:.1f}")
