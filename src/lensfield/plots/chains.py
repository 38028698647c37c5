"""Figures of a sampled posterior: its traces, and the spectra and one-point PDFs of its maps."""

from typing import Literal

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from lensfield.plots.page import BLUE, MUTED, ORANGE, embed

_MAX_POINTS = 1000  # of one trace


def _panels(count: int, row_height: float) -> Figure:
    n_columns = min(count, 4)
    n_rows = -(-count // n_columns)
    width, height = min(11.0, 3.0 + 4 * n_columns), row_height * n_rows + 0.4
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.75 / width, 0.5 / height, 0.99, 1 - 0.3 / height, wspace=0.3, hspace=0.45)
    for index in range(count):
        figure.add_subplot(n_rows, n_columns, index + 1)
    return figure


def trace_figure(posterior: xr.Dataset) -> Figure:
    """Each parameter's draws, with one colour per chain."""
    figure, stride = _panels(len(posterior), 1.8), -(-posterior.sizes["draw"] // _MAX_POINTS)
    for axes, (name, draws) in zip(figure.axes, posterior.items(), strict=True):
        axes.plot(draws["draw"][::stride], draws.values.T[::stride], lw=0.6, alpha=0.8)
        axes.set(title=str(name), xmargin=0)
    figure.axes[-1].set_xlabel("Draw")
    return figure


def statistics_figure(statistics: xr.Dataset, kind: Literal["power", "density"]) -> Figure:
    """Posterior samples and the mean map, against the range of unconstrained skies: one panel per bin."""
    figure, spectra = _panels(statistics.sizes["bin"], 2.6), kind == "power"
    for index, axes in enumerate(figure.axes):
        x = statistics["ell"].values if spectra else statistics["kappa"].values[index]
        posterior, prior, mean = (
            statistics[f"{name}_{kind}"].values[:, index] * (1e6 * x if spectra else 1)
            for name in ("posterior", "prior", "mean")
        )
        band = np.quantile(prior, [0.16, 0.84], axis=0)
        axes.fill_between(x, *band, color=MUTED, alpha=0.3, lw=0, label="Unconstrained skies")
        axes.plot(x, np.where(posterior > 0, posterior, np.nan).T, color=BLUE, lw=0.6, alpha=0.6)[
            0
        ].set_label("Samples")
        axes.plot(x, np.where(mean[0] > 0, mean[0], np.nan), color=ORANGE, label="Mean map")
        axes.set(title=f"Bin {index + 1}", xlabel=r"$\ell$" if spectra else r"$\kappa$")
        axes.set(**({"xscale": "log", "ylim": (0, None)} if spectra else {"yscale": "log"}))
    figure.axes[0].set_ylabel(r"$10^6\,\ell\,C_\ell$" if spectra else "Probability density")
    figure.axes[-1].legend(fontsize=8)
    return figure


def chain_figures(tree: xr.DataTree) -> dict[str, str]:
    """The embedded figures for the groups of a posterior.nc, or none if it holds no Markov chains."""
    if "map_statistics" not in tree:
        return {}
    statistics = tree["map_statistics"].to_dataset()
    return {
        "traces": embed(trace_figure(tree["posterior"].to_dataset())),
        "powers": embed(statistics_figure(statistics, "power")),
        "densities": embed(statistics_figure(statistics, "density")),
    }
