"""From chunks of a shape catalog to shear maps, in two passes and constant memory.

The first pass finds the field's centre and the bins' calibration. The second projects, rotates and sums.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lensfield.arrays import Array
from lensfield.catalog.calibration import MEAN_COLUMNS, Calibration, PerBin, correction, per_bin
from lensfield.catalog.selection import MAX_BINS, Selection
from lensfield.catalog.sums import PixelSums, Terms, galaxy_terms
from lensfield.errors import LensfieldError
from lensfield.progress import Progress, silent
from lensfield.sky.patch import Patch, TangentPlane, check_pixel, sin_cos
from lensfield.sky.shear import ShearMaps
from lensfield.threads import prefetch

Columns = Mapping[str, ArrayLike]
Catalog = Columns | Callable[[], Iterable[Columns]]

_BLOCK = 2**15  # rows whose temporaries stay in the processor's cache
_STEP = "Reading the catalog"


@dataclass(frozen=True, eq=False)
class PixelisedCatalog:
    """The `maps`, each bin's `galaxies` and `shape_noise` per component, and rows `dropped`, by reason."""

    maps: ShearMaps
    galaxies: Array
    shape_noise: Array
    dropped: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class _Census:
    plane: TangentPlane
    columns: list[str]
    first_slot: int
    galaxies: Array
    means: dict[str, Array]
    dropped: Counter[str]


def _blocks(catalog: Catalog, selection: Selection) -> Iterator[Columns]:
    for chunk in prefetch(catalog()) if callable(catalog) else [catalog]:
        selection.check_columns(list(chunk))
        columns = {name: np.atleast_1d(np.asanyarray(chunk[name])) for name in chunk}
        for start in range(0, max(map(len, columns.values())), _BLOCK):
            yield {name: column[start : start + _BLOCK] for name, column in columns.items()}


def _census(catalog: Catalog, selection: Selection, subtract_mean: bool) -> _Census:
    def count(block: Columns) -> tuple[list[str], Counter[str], dict[str, Array]]:
        rows, slots, dropped = selection.apply(block)
        (sin_ra, cos_ra), (sin_dec, cos_dec) = sin_cos(rows["ra"]), sin_cos(rows["dec"])
        totals = {
            "direction": np.array(
                [np.einsum("i,i", cos_dec, cos_ra), np.einsum("i,i", cos_dec, sin_ra), sin_dec.sum()]
            ),
            "galaxies": np.bincount(slots, minlength=MAX_BINS + 1),
        }
        if names := [name for name in MEAN_COLUMNS[0 if subtract_mean else 2 :] if name in rows]:
            weight = np.asarray(rows.get("weight", np.ones(slots.size)), float)
            terms = {name: weight * (rows[name] ** 2 if name == "e_rms" else rows[name]) for name in names}
            totals |= {
                name: np.bincount(slots, term, MAX_BINS + 1)
                for name, term in {"weight": weight, **terms}.items()
            }
        return list(rows), dropped, totals

    sums = {"direction": np.zeros(3), "galaxies": np.zeros(MAX_BINS + 1, int)}
    dropped: Counter[str] = Counter()
    columns: list[str] = []
    for names, dropped_here, totals in map(count, _blocks(catalog, selection)):
        columns, dropped = names, dropped + dropped_here
        sums = {name: sums.get(name, 0) + total for name, total in totals.items()}
    direction, galaxies = sums.pop("direction"), sums.pop("galaxies")
    if not galaxies.any():
        reasons = "; ".join(f"{count:,} rows: {reason}" for reason, count in dropped.items())
        raise LensfieldError(f"The catalog has no usable galaxy ({reasons or 'it has no rows'}).")
    first = 0 if selection.n_bins else int(galaxies[0] == 0)
    stop = selection.n_bins or int(np.flatnonzero(galaxies)[-1]) + 1
    if not (used := galaxies[first:stop]).all():
        raise LensfieldError(
            f"Bin {used.argmin() + 1} of {used.size} has no usable galaxy. "
            "Change z_edges, or list the bins that you want in bin_labels."
        )
    means = {name: total[first:stop] / sums["weight"][first:stop] for name, total in sums.items()}
    x, y, z = direction
    plane = TangentPlane(
        float(np.degrees(np.arctan2(y, x)) % 360), float(np.degrees(np.arctan2(z, np.hypot(x, y))))
    )
    return _Census(plane, columns, first, used, means, dropped)


def mean_shapes(catalog: Catalog, selection: Selection) -> Array:
    """The weighted means of e1 and e2 as they stand in the catalog, shaped (2, bin)."""
    means = _census(catalog, selection, subtract_mean=True).means
    return np.array([means["e1"], means["e2"]])


def pixelise(
    catalog: Catalog,
    pixels: float | Patch,
    *,
    selection: Selection | None = None,
    calibration: Calibration | None = None,
    shape_noise: PerBin | None = None,
    progress: Progress = silent,
) -> PixelisedCatalog:
    """The weighted mean shear of the galaxies in each pixel, and its noise sigma_e^2 sum(w^2) / sum(w)^2.

    `catalog` maps column names to arrays, or is a function that yields such chunks anew on each call.
    It needs ra and dec in degrees, e1 and e2; it may have weight, bin or z, and the columns that
    `Calibration` describes. `pixels` is a pixel's side in arcminutes, for a grid about the galaxies' mean
    direction that holds them all; or it is a `Patch`, and galaxies outside it are dropped.
    `shape_noise` is sigma_e of one calibrated component. By default it is measured from the scatter
    inside pixels.
    """
    selection, calibration = selection or Selection(), calibration or Calibration()
    patch = pixels if isinstance(pixels, Patch) else Patch((0, 0), float(pixels))
    check_pixel(patch.pixel_arcmin)
    progress(_STEP, 0.0)
    census = _census(catalog, selection, calibration.subtract_mean)
    n_bins, total = census.galaxies.size, int(census.galaxies.sum())
    calibrate = correction(calibration, n_bins, census.means, census.columns)
    given = None if shape_noise is None else per_bin(shape_noise, n_bins, "shape_noise")
    if given is not None and given.min() < 0:
        raise LensfieldError(f"shape_noise is {shape_noise}; it cannot be negative.")

    patch = patch if patch is pixels else replace(patch, plane=census.plane)

    def terms(block: Columns) -> Terms:
        rows, slots, _ = selection.apply(block)
        bins = slots - census.first_slot
        return galaxy_terms(patch, bins, rows["ra"], rows["dec"], calibrate(rows, bins), rows.get("weight"))

    sums, n_blocks = PixelSums(n_bins, patch), (total + census.dropped.total()) / _BLOCK
    for done, block in enumerate(map(terms, _blocks(catalog, selection))):
        sums.add(block)
        progress(_STEP, 0.3 + 0.7 * min(done / n_blocks, 1))
    progress(_STEP, 1.0)
    dropped = census.dropped + Counter({"outside the patch": total - int(sums.galaxies.sum())})
    maps, sigma = sums.maps(given)
    return PixelisedCatalog(maps, sums.galaxies, sigma, dict(dropped))
