"""Time to the amplitudes' posterior: lensfield against the paper's recipe, on the same mock.

Each side runs in a fresh process, so compilation counts on both. Imports and CAMB count on neither.

    python benchmarks/gaussian.py [--shape 100 160] [--draws 400]
"""

import argparse
import time

import numpy as np
from measure import in_fresh_process
from recipe import MARGIN, TARGET_SAMPLES, gaussian_recipe, run_nuts

from lensfield import ELL, Patch, Systematics, amplitudes, gaussian_posterior, limber_spectra, matter_table
from lensfield.mocks.fields import gaussian_skies
from lensfield.mocks.survey import HSC_DENSITY, hsc_like_sources, mock_maps


def mock(shape):
    rng = np.random.default_rng(1)
    spectra = limber_spectra(matter_table(), hsc_like_sources(), ELL)
    sky = gaussian_skies(ELL, spectra, Patch(tuple(shape), 3.0).refined(4))(rng).coarsened(4)
    return mock_maps(sky, 10 * HSC_DENSITY, rng), spectra


def ours(maps, spectra, seed):
    start = time.perf_counter()
    posterior = gaussian_posterior(maps, amplitudes(spectra), seed=seed)
    return time.perf_counter() - start, posterior


def baseline(maps, spectra, draws):
    return run_nuts(*gaussian_recipe(maps, ELL, spectra), draws)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(100, 160))
    parser.add_argument("--draws", type=int, default=400, help="after warm-up; 0 skips the baseline")
    options = parser.parse_args()
    np.set_printoptions(precision=4)
    maps, spectra = mock(options.shape)
    runs = [in_fresh_process(ours, maps, spectra, seed) for seed in range(5)]
    seconds, posterior = np.median([run[0] for run in runs]), runs[0][1]
    scatter = np.std([run[1].mean for run in runs], axis=0, ddof=1) / posterior.sd
    print(f"lensfield: {seconds:.2f} s (median of {np.round([run[0] for run in runs], 2)})")
    print(f"  A = {posterior.mean} +- {posterior.sd}; scatter of the mean between seeds {scatter} sd")
    if options.draws:
        chain = in_fresh_process(baseline, maps, spectra, options.draws)
        same = gaussian_posterior(
            maps, amplitudes(spectra), systematics=Systematics(aliasing=1.6, margin=MARGIN)
        )
        print(
            f"NUTS: {chain.seconds_to_target:.0f} s to {TARGET_SAMPLES} effective samples\n"
            f"  warm-up {chain.warmup_seconds:.0f} s, {chain.warmup_gradients} gradients; then "
            f"{chain.effective_samples:.0f} effective samples in {chain.sampling_seconds:.0f} s, "
            f"{chain.sampling_gradients / chain.effective_samples:.0f} gradients each, "
            f"{1e3 * chain.sampling_seconds / chain.sampling_gradients:.2f} ms per gradient\n"
            f"  A = {chain.amplitudes.mean(axis=0)} +- {chain.amplitudes.std(axis=0)}\n"
            f"  lensfield with the recipe's margin and aliasing: {same.mean} +- {same.sd}\n"
            f"ratio: {chain.seconds_to_target / seconds:.0f}"
        )


if __name__ == "__main__":
    main()
