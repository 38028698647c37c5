"""The arrays of a run: posterior.nc in ArviZ's layout, and the posterior maps."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from lensfield.arrays import Array
from lensfield.files.maps import write_images
from lensfield.files.opening import reading
from lensfield.files.output import FORMAT_VERSION
from lensfield.inference.checks import BandPowers
from lensfield.inference.posterior import MapMoments, Posterior, PosteriorMaps
from lensfield.theory.sources import Sources


def samples_dataset(names: tuple[str, ...], samples: Array) -> xr.Dataset:
    """Samples shaped (chain, draw, parameter), as one variable per parameter."""
    return xr.Dataset(
        {name: (("chain", "draw"), samples[..., index]) for index, name in enumerate(names)},
        {"chain": np.arange(samples.shape[0]), "draw": np.arange(samples.shape[1])},
        {"inference_library": "lensfield", "inference_library_version": version("lensfield")},
    )


def write_posterior(
    path: Path, posterior: Posterior, powers: BandPowers, sources: Sources, extra: Mapping[str, xr.Dataset]
) -> None:
    """The samples, the measured band powers and the sources, and any `extra` groups."""
    bins = {"bin": np.arange(1, sources.n_bins + 1)}
    spectra = {
        name: (("mode", "bin", "ell"), getattr(powers, name)) for name in ("measured", "theory", "error")
    }
    groups = {
        "/": xr.Dataset(attrs={"warnings": "\n".join(posterior.warnings), "format_version": FORMAT_VERSION}),
        "posterior": samples_dataset(posterior.names, posterior.samples),
        "observed_data": xr.Dataset(spectra, {"mode": ["E", "B"], "ell": powers.ell} | bins),
        "constant_data": xr.Dataset(
            {"source_weight": (("bin", "z"), sources.weights)}, {"z": sources.z} | bins
        ),
    }
    xr.DataTree.from_dict(groups | dict(extra)).to_netcdf(path, engine="h5netcdf")


def read_posterior(path: Path) -> xr.DataTree:
    """All groups of posterior.nc, in memory."""
    with reading(path), xr.open_datatree(path, engine="h5netcdf") as tree:
        return tree.load()


def write_posterior_maps(folder: Path, maps: PosteriorMaps, warnings: Sequence[str] = ()) -> None:
    """kappa.fits and gamma.fits, with the `warnings` in their headers."""

    def images(field: MapMoments) -> dict[str, Array]:
        return {"MEAN": field.mean, "SD": field.sd, "SNR": field.signal_to_noise, "SAMPLES": field.samples}

    write_images(folder / "kappa.fits", maps.patch, images(maps.kappa), comments=warnings)
    write_images(folder / "gamma.fits", maps.patch, images(maps.shear), comments=warnings)
