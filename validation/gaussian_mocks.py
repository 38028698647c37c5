"""Bias and errors of the Gaussian model on Gaussian skies at the paper's size and density.

    python validation/gaussian_mocks.py RESULTS.jsonl [--mocks 80]

Skies are cut from 16 x 13 degree boxes with cells four times finer than the pixels. Each mock's result is
appended to RESULTS.jsonl, and a second call goes on from there.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

from lensfield import ELL, Patch, amplitudes, gaussian_posterior, limber_spectra, matter_table
from lensfield.mocks.fields import gaussian_skies
from lensfield.mocks.survey import HSC_DENSITY, hsc_like_sources, mock_maps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--mocks", type=int, default=80)
    options = parser.parse_args()
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    spectra = limber_spectra(matter_table(), hsc_like_sources(), ELL)
    skies = gaussian_skies(ELL, spectra, Patch((100, 160), 3.0).refined(4))
    for seed in range(len(rows), options.mocks):
        rng = np.random.default_rng([2, seed])
        maps = mock_maps(skies(rng).coarsened(4), 10 * HSC_DENSITY, rng)
        posterior = gaussian_posterior(maps, amplitudes(spectra), seed=seed)
        rows.append([posterior.mean.tolist(), posterior.sd.tolist()])
        with options.results.open("a") as file:
            print(json.dumps(rows[-1]), file=file)

    mean, sd = np.swapaxes(rows, 0, 1)
    bias, error = mean.mean(axis=0) - 1, stats.sem(mean)
    ratio = ((mean - 1) / sd).std(axis=0, ddof=1)
    # A 1% chance of any false alarm among the eight checks.
    tail, freedom = 0.005 / 8, len(rows) - 1
    low, high = np.sqrt(stats.chi2.ppf([tail, 1 - tail], freedom) / freedom)
    for index in range(4):
        print(
            f"A_{index + 1}: bias {bias[index]:+.2%} +- {error[index]:.2%}, scatter / error {ratio[index]:.2f}"
        )
    unbiased = np.abs(bias) < np.maximum(0.005, stats.t.isf(tail, freedom) * error)
    passed = bool(np.all(unbiased & (low < ratio) & (ratio < high)))
    print(
        f"{len(rows)} mocks; scatter / error may lie in {low:.2f} to {high:.2f}: {'pass' if passed else 'FAIL'}"
    )
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
