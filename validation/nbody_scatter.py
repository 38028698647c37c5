"""The scatter of a patch's lensing amplitude on the calibration's skies, over that in N-body simulations.

    python validation/nbody_scatter.py ../shared/data/nbody/patch_spectra.npz [--mocks 1000]

The file holds band powers from ell = 300 to 3000 of 100 square-degree patches, by Tokiwa, Bayer, Liu and
Takada (LensingSSC). The amplitude is the root of their mean, relative to the ensemble's, weighted by modes.
"""

import argparse

import numpy as np

from lensfield import ELL, Cosmology, Patch, Sources, calibration_skies, limber_spectra, matter_table
from lensfield.sky.bandpowers import band_means
from lensfield.sky.fourier import band_weights


def scatter(powers, edges):
    """Of the amplitude, for `powers` shaped (redshift, patch, band)."""
    relative = powers / powers.mean(axis=1, keepdims=True)
    return np.sqrt(np.average(relative, axis=2, weights=np.diff(edges**2))).std(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--mocks", type=int, default=1000)
    options = parser.parse_args()
    nbody, rng, patch = np.load(options.file), np.random.default_rng(0), Patch((200, 200), 3.0)
    matter = matter_table(Cosmology(Omega_m=0.3092, Omega_b=0.049, h=0.677, n_s=0.96824, sigma8=0.8102))
    sources, edges, cells = Sources.planes(nbody["zs"]), nbody["ell_edges"], patch.refined(2)
    skies = calibration_skies(matter, sources)(limber_spectra(matter, sources, ELL), patch)
    bands = band_weights(cells.shape, cells.pixel, edges)
    powers = [band_means(np.abs(np.fft.rfft2(skies(rng).kappa)) ** 2, bands) for _ in range(options.mocks)]
    ours, theirs = scatter(np.swapaxes(powers, 0, 1), edges), scatter(nbody["dl"], edges)
    for z, mock, simulated in zip(nbody["zs"], ours, theirs, strict=True):
        print(f"z = {z:g}: mocks {mock:.4f}, N-body {simulated:.4f}, ratio {mock / simulated:.2f}")


if __name__ == "__main__":
    main()
