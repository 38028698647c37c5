"""The report of a field-level run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from lensfield.arrays import Array, decimals
from lensfield.plots.chains import chain_figures
from lensfield.plots.corner import corner_figure
from lensfield.plots.maps import Panel, colour_limit, maps_figure
from lensfield.plots.page import embed, figure_style, render
from lensfield.plots.spectra import sources_figure, spectra_figure
from lensfield.sky.patch import Patch
from lensfield.sky.shear import ShearMaps, kaiser_squires


def _bin_panels(kappa: Mapping[str, Array], index: int, e_and_b: Array) -> list[Panel]:
    mean, sample, ratio = kappa["MEAN"][index], kappa["SAMPLES"][0, index], kappa["SNR"][index]
    return [
        Panel("Posterior mean κ", mean, colour_limit(mean)),
        Panel("Signal to noise", ratio, colour_limit(ratio)),
        Panel("Standard deviation", kappa["SD"][index], None),
        Panel("One posterior sample", sample, colour_limit(sample)),
        Panel("Kaiser-Squires E", e_and_b[0], colour_limit(e_and_b)),
        Panel("Kaiser-Squires B", e_and_b[1], colour_limit(e_and_b)),
    ]


def run_report(
    summary: Mapping[str, Any],
    tree: xr.DataTree,
    kappa: Mapping[str, Array],
    patch: Patch,
    data: ShearMaps,
    settings: str,
) -> str:
    """The page for a run's `summary`, posterior.nc `tree`, `kappa` images on `patch`, and input `data`."""
    parameters, smoothing = summary["parameters"], max(2.0, 1.5 * data.patch.pixel_arcmin)
    draws = {name: tree["posterior"].dataset[name].values.ravel() for name in parameters}
    priors = {name: entry["prior"] for name, entry in parameters.items()}
    truth = {name: entry["truth"] for name, entry in parameters.items() if "truth" in entry}
    quick_look = np.where(data.mask, kaiser_squires(data, smoothing), np.nan)
    sources = tree["constant_data"].dataset
    with figure_style():
        figures = {
            "corner": embed(corner_figure(draws, priors, truth)),
            "chains": chain_figures(tree),
            "maps": [
                embed(maps_figure(_bin_panels(kappa, i, quick_look[:, i]), patch)) for i in range(data.n_bins)
            ],
            "spectra": embed(spectra_figure(tree["observed_data"].to_dataset())),
            "sources": embed(sources_figure(sources["z"].values, sources["source_weight"].values)),
        }
    return render(
        "run.html", summary=summary, settings=settings, smoothing=smoothing, decimals=decimals, **figures
    )
