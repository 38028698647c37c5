"""The report of a validation: bias, coverage and P-P plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from lensfield.plots.page import MUTED, embed, figure_style, render


def _figure(summary: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    bias, coverage = figure.subplots(1, 2, width_ratios=(1.3, 1))
    levels, count = np.linspace(0, 1, 101), summary["mocks"]
    coverage.fill_between(
        levels, *np.divide(stats.binom.interval(0.95, count, levels), count), color="#e6e9f0"
    )
    for index, (name, entry) in enumerate(summary["parameters"].items()):
        bias.errorbar(
            name, 100 * entry["bias"], 100 * entry["bias_error"], fmt="o", color=f"C{index}", capsize=3
        )
        coverage.plot(levels, entry["p_p"], color=f"C{index}", label=name)
        if summary["uncalibrated"]:
            coverage.plot(levels, summary["uncalibrated"][name]["p_p"], color=f"C{index}", ls=":")
    bias.axhline(0, color=MUTED, lw=0.7)
    bias.set(ylabel="100 x bias", xlim=(-0.5, len(summary["parameters"]) - 0.5))
    coverage.set(
        xlabel="Probability of the interval", ylabel="Fraction that holds the truth", xlim=(0, 1), ylim=(0, 1)
    )
    coverage.legend(loc="upper left")
    return figure


def validation_report(summary: Mapping[str, Any], settings: str) -> str:
    """The page for a validation's `summary`."""
    with figure_style():
        return render("validation.html", summary=summary, settings=settings, figure=embed(_figure(summary)))
