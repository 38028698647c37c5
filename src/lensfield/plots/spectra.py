"""Figures of band powers and of the sources."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from lensfield.arrays import Array
from lensfield.plots.page import BLUE, MUTED, ORANGE


def spectra_figure(powers: xr.Dataset) -> Figure:
    """`measured` E and B band powers with their `error`, against `theory`: one panel per bin."""
    n_bins, ell = powers.sizes["bin"], powers["ell"].values
    n_columns = min(n_bins, 4)
    n_rows = -(-n_bins // n_columns)
    width, height = min(11.0, 3.0 + 4 * n_columns), 2.7 * n_rows + 0.4
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.7 / width, 0.5 / height, 0.99, 1 - 0.3 / height, wspace=0.25, hspace=0.4)
    for index in range(n_bins):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        axes.axhline(0, color=MUTED, lw=0.6)
        for mode, colour, nudge in (("E", BLUE, 1.0), ("B", ORANGE, 1.04)):
            band = powers.sel(mode=mode).isel(bin=index) * 1e6 * ell
            axes.plot(ell, band["theory"], color=colour, lw=1.2)
            axes.errorbar(
                ell * nudge,
                band["measured"],
                band["error"],
                fmt="o",
                ms=3.5,
                lw=1,
                color=colour,
                label=f"{mode} mode",
            )
        axes.set(xscale="log", xlabel=r"$\ell$", title=f"Bin {index + 1}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        if index % n_columns == 0:
            axes.set_ylabel(r"$10^6\,\ell\,C_\ell$")
    figure.axes[0].legend()
    return figure


def sources_figure(z: Array, weights: Array) -> Figure:
    """n(z) of each bin, or a line for a single plane."""
    figure = Figure(figsize=(5.2, 2.6))
    figure.subplots_adjust(0.11, 0.18, 0.98, 0.97)
    axes = figure.add_subplot(xlabel="Redshift", ylabel="n(z)")
    for index, row in enumerate(weights):
        if np.count_nonzero(row) == 1:
            axes.axvline(z[row.argmax()], color=f"C{index}", label=f"Bin {index + 1}")
        else:
            # Bins from different files may each use only some of the redshifts.
            support = z[row != 0]
            axes.plot(
                support, row[row != 0] / np.gradient(support), color=f"C{index}", label=f"Bin {index + 1}"
            )
    axes.set(xlim=(0, 1.1 * z[np.searchsorted(weights.mean(axis=0).cumsum()[:-1], 0.995)]), ylim=(0, None))
    axes.legend(ncols=1 + len(weights) // 7)
    return figure
