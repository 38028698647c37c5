"""Bias, scatter and coverage of the Gaussian model's amplitudes on mock surveys.

    python validation/gaussian_mocks.py RESULTS.jsonl [--mocks 80] [--sky lognormal] [--shape 100 160]

Surveys have four HSC-like bins at ten times HSC's density, and 3' pixels. Skies are cut from boxes that are 8
degrees wider, with cells four times finer. Gaussian skies get uncalibrated errors. Log-normal ones get the
default calibration, and have the shifts of Hilbert et al. (2011), which are not the calibration's.
Each mock's result is appended to RESULTS.jsonl, and a second call goes on from there.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

import lensfield as lf
from lensfield.mocks.fields import gaussian_skies, lognormal_skies
from lensfield.mocks.survey import HSC_DENSITY, hsc_like_sources, mock_maps


def analyse(options, done):
    """Yield each remaining mock's means and widths, and its uncalibrated widths."""
    matter, sources, cells = (
        lf.matter_table(),
        hsc_like_sources(),
        lf.Patch(tuple(options.shape), 3.0).refined(4),
    )
    spectra = lf.limber_spectra(matter, sources, lf.ELL)
    if options.sky == "gaussian":
        skies, calibration = gaussian_skies(lf.ELL, spectra, cells), None
    else:
        shifts = sources.weights @ np.polyval([0.00065, -0.0079, 0.029, 0.008, 0], sources.z)
        skies, calibration = (
            lognormal_skies(lf.ELL, spectra, shifts, cells),
            lf.calibration_skies(matter, sources),
        )
    for seed in range(done, options.mocks):
        rng = np.random.default_rng([2, seed])
        maps = mock_maps(skies(rng).coarsened(4), 10 * HSC_DENSITY, rng)
        posterior = lf.gaussian_posterior(maps, lf.amplitudes(spectra), calibration=calibration, seed=seed)
        plain = [posterior.calibration.uncalibrated.sd.tolist()] if calibration else []
        yield [posterior.mean.tolist(), posterior.sd.tolist(), *plain]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--mocks", type=int, default=80)
    parser.add_argument("--sky", choices=["gaussian", "lognormal"], default="gaussian")
    parser.add_argument("--shape", type=int, nargs=2, default=(100, 160))
    options = parser.parse_args()
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    for row in analyse(options, len(rows)):
        rows.append(row)
        with options.results.open("a") as file:
            print(json.dumps(row), file=file)

    mean, sd, *plain = np.swapaxes(rows, 0, 1)
    bias, error, ratio = mean.mean(axis=0) - 1, stats.sem(mean), ((mean - 1) / sd).std(axis=0, ddof=1)
    for i in range(4):
        covered = " and, uncalibrated, ".join(
            f"{np.mean(abs(mean - 1)[:, i] < s[:, i]):.0%}" for s in (sd, *plain)
        )
        print(f"A_{i + 1}: bias {bias[i]:+.2%} +- {error[i]:.2%}, scatter / error {ratio[i]:.2f}")
        print(f"     1 sd covers {covered}")
    # A 1% chance of any false alarm among the eight checks.
    tail, freedom = 0.005 / 8, len(rows) - 1
    low, high = np.sqrt(stats.chi2.ppf([tail, 1 - tail], freedom) / freedom)
    unbiased = np.abs(bias) < np.maximum(0.005, stats.t.isf(tail, freedom) * error)
    passed = bool(np.all(unbiased & (low < ratio) & (ratio < high)))
    print(f"{len(rows)} mocks; scatter / error may be {low:.2f} to {high:.2f}:", "pass" if passed else "FAIL")
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
