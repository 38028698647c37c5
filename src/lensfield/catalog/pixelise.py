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
from lensfield.catalog.sums import PixelSums
from lensfield.errors import LensfieldError
from lensfield.progress import Progress, silent
from lensfield.sky.patch import Patch, TangentPlane, check_pixel, sin_cos
from lensfield.sky.shear import ShearMaps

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


def _blocks(catalog: Catalog, selection: Selection) -> Iterator[tuple[dict[str, Array], Array, Counter[str]]]:
    for chunk in catalog() if callable(catalog) else [catalog]:
        selection.check_columns(list(chunk))
        columns = {name: np.atleast_1d(np.asanyarray(chunk[name])) for name in chunk}
        for start in range(0, max(map(len, columns.values())), _BLOCK):
            yield selection.apply({name: column[start : start + _BLOCK] for name, column in columns.items()})


def _census(catalog: Catalog, selection: Selection, subtract_mean: bool) -> _Census:
    direction, galaxies = np.zeros(3), np.zeros(MAX_BINS + 1, int)
    sums: dict[str, Array] = {}
    dropped: Counter[str] = Counter()
    rows: dict[str, Array] = {}
    for rows, slots, dropped_here in _blocks(catalog, selection):
        dropped += dropped_here
        (sin_ra, cos_ra), (sin_dec, cos_dec) = sin_cos(rows["ra"]), sin_cos(rows["dec"])
        direction += (cos_dec * cos_ra).sum(), (cos_dec * sin_ra).sum(), sin_dec.sum()
        galaxies += np.bincount(slots, minlength=galaxies.size)
        if names := [name for name in MEAN_COLUMNS[0 if subtract_mean else 2 :] if name in rows]:
            weight = np.asarray(rows.get("weight", np.ones(slots.size)), float)
            terms = {name: weight * (rows[name] ** 2 if name == "e_rms" else rows[name]) for name in names}
            for name, term in {"weight": weight, **terms}.items():
                sums[name] = sums.get(name, 0) + np.bincount(slots, term, galaxies.size)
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
    return _Census(plane, list(rows), first, used, means, dropped)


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

    sums = PixelSums(n_bins, patch if patch is pixels else replace(patch, plane=census.plane))
    done = 0
    for rows, slots, _ in _blocks(catalog, selection):
        if slots.size:
            bins = slots - census.first_slot
            x, y, phase = sums.patch.plane.project(rows["ra"], rows["dec"])
            sums.add(bins, x, y, calibrate(rows, bins) * phase, rows.get("weight"))
            done += slots.size
            progress(_STEP, 0.4 + 0.6 * done / total)
    dropped = census.dropped + Counter({"outside the patch": total - int(sums.galaxies.sum())})
    maps, sigma = sums.maps(given)
    return PixelisedCatalog(maps, sums.galaxies, sigma, dict(dropped))
