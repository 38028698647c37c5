"""Figures of convergence maps."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lensfield.arrays import Array
from lensfield.sky.patch import Patch


@dataclass(frozen=True, eq=False)
class Panel:
    """A titled image. Its colours span +-`limit`, or its own range if that is None. NaN is grey."""

    title: str
    image: Array
    limit: float | None


def colour_limit(image: Array) -> float:
    """A range that shows the peaks without letting one pixel set it."""
    return float(np.nanquantile(np.abs(image), 0.999)) or 1.0


def maps_figure(panels: list[Panel], patch: Patch) -> Figure:
    """Images of one patch, in as many columns as suit its shape. Axes are offsets from the tangent point."""
    half = np.array(patch.shape) / 2
    (bottom, right), (top, left) = (
        np.add(patch.offset, sign * half) * patch.pixel_arcmin / 60 for sign in (-1, 1)
    )
    aspect = patch.shape[0] / patch.shape[1]
    n_columns = min(len(panels), 1 if aspect < 0.2 else 2 if aspect < 0.55 else 3 if aspect < 2.5 else 6)
    n_rows, width = -(-len(panels) // n_columns), 11.0
    # Fixed margins in inches: Matplotlib's layout engines would draw everything twice.
    image_width = (width - 0.55) / n_columns - 0.8
    image_height = min(image_width * aspect, 7.0)
    height = n_rows * (image_height + 0.35) + 0.5
    figure = Figure(figsize=(width, height))
    for index, panel in enumerate(panels):
        row, column = divmod(index, n_columns)
        x, y = 0.6 + column * (image_width + 0.8), height - (row + 1) * (image_height + 0.35) + 0.05
        shown_width = image_height / aspect
        axes = figure.add_axes((x / width, y / height, shown_width / width, image_height / height))
        axes.set_facecolor("#c9ccd4")
        low, high = (
            np.nanquantile(panel.image, [0.001, 0.999])
            if panel.limit is None
            else (-panel.limit, panel.limit)
        )
        image = axes.imshow(
            panel.image,
            origin="lower",
            extent=(-right, -left, bottom, top),
            cmap="viridis" if panel.limit is None else "RdBu_r",
            vmin=low,
            vmax=high,
            interpolation="nearest",
        )
        last = row == n_rows - 1
        axes.set_title(panel.title, y=1.0, pad=4)
        axes.set(xlabel="East [deg]" if last else "", ylabel="North [deg]" if column == 0 else "")
        axes.locator_params(nbins=5)
        axes.tick_params(labelbottom=last, labelleft=column == 0, length=2)
        bar = figure.add_axes(
            ((x + shown_width + 0.05) / width, y / height, 0.09 / width, image_height / height)
        )
        figure.colorbar(image, bar, ticks=MaxNLocator(4)).ax.tick_params(labelsize=8, length=2)
    return figure
