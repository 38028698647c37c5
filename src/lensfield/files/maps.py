"""Maps in FITS images with a celestial WCS, or in NumPy archives."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.files.opening import file_format, find_name, quiet_astropy, reading
from lensfield.sky.patch import Patch, TangentPlane
from lensfield.sky.shear import ShearMaps

FORMAT_VERSION = 1


def write_images(
    path: Path,
    patch: Patch,
    images: Mapping[str, Array],
    *,
    dtype: type = np.float32,
    comments: Sequence[str] = (),
) -> None:
    """One HDU per image (..., y, x), each with the patch's WCS."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [patch.plane.ra, patch.plane.dec]
    wcs.wcs.cdelt, wcs.wcs.lonpole = np.array([-1, 1]) * patch.pixel_arcmin / 60, 180.0
    wcs.wcs.crpix = ((np.add(patch.shape, 1) / 2) - patch.offset)[::-1]
    header = wcs.to_header()
    del header["WCSAXES"]  # the images have more axes than these two
    primary = fits.PrimaryHDU(header=fits.Header({"ORIGIN": "lensfield", "FORMAT": FORMAT_VERSION}))
    primary.header.extend(("COMMENT", text.encode("ascii", "replace").decode()) for text in comments)
    hdus = [fits.ImageHDU(np.asarray(image, dtype), header, name=name) for name, image in images.items()]
    fits.HDUList([primary, *hdus]).writeto(path, overwrite=True)


def _patch(header: fits.Header, shape: tuple[int, int]) -> tuple[Patch, bool]:
    """The patch that a header describes, and whether its x axis runs East."""
    wcs = WCS(header).celestial
    (step_x, skew_x), (skew_y, step_y) = wcs.pixel_scale_matrix
    upright = max(abs(skew_x), abs(skew_y), abs(abs(step_x) - step_y)) < 1e-4 * step_y
    if not (upright and wcs.wcs.lng == 0 and all(name.endswith("-TAN") for name in wcs.wcs.ctype)):
        raise LensfieldError(
            "maps need a tangent-plane (TAN) WCS with square pixels and North up, or no WCS."
        )
    dy, dx = (np.add(shape, 1) / 2 - wcs.wcs.crpix[::-1]).tolist()
    plane = TangentPlane(*wcs.wcs.crval.tolist())
    return Patch(shape, round(60 * float(step_y), 10), plane, (dy, -dx if step_x > 0 else dx)), bool(
        step_x > 0
    )


def read_images(path: Path) -> tuple[dict[str, Array], Patch | None, bool]:
    """The file's images by upper-case name; their patch, if it has a WCS; and whether they were mirrored.

    Images whose x axis runs East are mirrored, so that it runs West.
    """
    with reading(path), quiet_astropy():
        kind = file_format(path)
        if kind == "zip":
            with np.load(path) as archive:
                return {name.upper(): archive[name] for name in archive.files}, None, False
        if kind != "fits":
            raise LensfieldError("maps are read from FITS images or from a NumPy .npz archive.")
        with fits.open(path, memmap=False) as hdus:
            found = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2]
            images = {hdu.name: hdu.data.astype(float) for hdu in found}
            located = [hdu for hdu in found if WCS(hdu.header).has_celestial]
            patch, mirrored = _patch(located[0].header, located[0].shape[-2:]) if located else (None, False)
    return {name: image[..., ::-1] if mirrored else image for name, image in images.items()}, patch, mirrored


def read_shear_maps(file: str | Path, pixel_arcmin: float | None = None) -> ShearMaps:
    """Maps named GAMMA1, GAMMA2, VARIANCE and, optionally, MASK and COUNT, shaped (y, x) or (bin, y, x).

    The components refer to the image's own x and y axes. `pixel_arcmin` is needed where there is no WCS.
    """
    path = Path(file)
    images, patch, mirrored = read_images(path)
    with reading(path):
        gamma1, gamma2, variance = (
            images[find_name(name, images, "map")] for name in ("GAMMA1", "GAMMA2", "VARIANCE")
        )
        if patch and pixel_arcmin and not np.isclose(patch.pixel_arcmin, pixel_arcmin, rtol=1e-3):
            raise LensfieldError(
                f"its pixels are {patch.pixel_arcmin:g} arcmin, and pixel_arcmin is {pixel_arcmin:g}. "
                "Ready-made maps keep their pixels: leave pixel_arcmin out."
            )
        if (geometry := patch or pixel_arcmin) is None:
            raise LensfieldError("it has no WCS, so give the size of its pixels as pixel_arcmin.")
        maps = ShearMaps.from_arrays(
            gamma1,
            gamma2,
            variance,
            geometry,
            mask=images.get("MASK", True),
            effective_count=images.get("COUNT"),
        )
    return maps.flipped(e2=mirrored)


def write_shear_maps(path: Path, maps: ShearMaps) -> None:
    """Write what `read_shear_maps` reads."""
    images = {
        "GAMMA1": maps.shear[:, 0],
        "GAMMA2": maps.shear[:, 1],
        "VARIANCE": maps.variance,
        "MASK": maps.mask,
    }
    counts = {} if maps.effective_count is None else {"COUNT": maps.effective_count}
    write_images(path, maps.patch, images | counts, dtype=float)
