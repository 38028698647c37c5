"""Time and peak memory of the Gaussian model at the paper's size, and at ten times its area.

    python benchmarks/scaling.py

Memory is the whole process's, and is given also net of what the imports take.
"""

import time

from gaussian import mock
from measure import in_fresh_process, peak_gigabytes

from lensfield import amplitudes, gaussian_maps, gaussian_posterior


def analyse(maps, spectra):
    before, start, parameters = peak_gigabytes(), time.perf_counter(), amplitudes(spectra)
    posterior = gaussian_posterior(maps, parameters)
    middle = time.perf_counter()
    gaussian_maps(maps, parameters, posterior)
    return middle - start, time.perf_counter() - start, peak_gigabytes(), peak_gigabytes() - before


def main():
    small, large = (in_fresh_process(analyse, *mock(shape)) for shape in ((100, 160), (316, 506)))
    for name, a, b in zip(("posterior, s", "with maps, s", "peak GB", "net GB"), small, large, strict=True):
        print(f"{name}: {a:.2f} and {b:.2f}, {b / a:.1f} times")


if __name__ == "__main__":
    main()
