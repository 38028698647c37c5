"""`lensfield demo`: simulate an HSC-like catalog, and analyse it as a user's would be."""

from pathlib import Path

import numpy as np
import yaml

from lensfield.files.cache import matter_table
from lensfield.files.maps import write_images
from lensfield.files.output import output_folder
from lensfield.files.tables import write_catalog, write_nz
from lensfield.mocks.fields import lognormal_skies
from lensfield.mocks.survey import HSC_DENSITY, hsc_like_nz, hsc_like_sources, mock_catalog, random_holes
from lensfield.model.parameters import amplitudes, linearise
from lensfield.model.response import ELL
from lensfield.pdf.shift import predicted_shifts
from lensfield.pipeline.run import RunResult, run
from lensfield.progress import Progress, silent
from lensfield.sky.patch import Patch, TangentPlane
from lensfield.theory.spectra import limber_spectra

_PATCH = Patch((100, 160), 3.0, TangentPlane(180.0, 0.0))
_TRUE_AMPLITUDES = np.array([1.05, 0.95, 1.0, 0.9])
_REFINEMENT = 4
_INPUTS = ("shapes.fits", "nz.txt", "true_kappa.fits", "demo.yaml")


def demo(output: str | Path = "lensfield-demo", *, seed: int = 0, progress: Progress = silent) -> RunResult:
    """Write a simulated survey to `output`/input and its analysis to `output`, replacing an earlier demo."""
    output, step, rng = Path(output), "Simulating a catalog", np.random.default_rng(seed)
    # Only a demo's own results may be replaced.
    again = (output / "input" / "demo.yaml").exists()
    with (
        output_folder(output, [], overwrite=again, keep=True),
        output_folder(output / "input", _INPUTS, overwrite=again) as folder,
    ):
        progress(step, 0.0)
        matter, sources, cells = matter_table(), hsc_like_sources(), _PATCH.refined(_REFINEMENT)
        parameters = amplitudes(limber_spectra(matter, sources, ELL))
        shifts = _TRUE_AMPLITUDES * predicted_shifts(matter, sources, cells.pixel_arcmin / np.sqrt(np.pi))
        spectra = linearise(parameters, _TRUE_AMPLITUDES)[0]
        progress(step, 0.5)
        sky = lognormal_skies(ELL, spectra, shifts, cells, margin_deg=5)(rng)
        mask = random_holes(_PATCH.shape, 0.08, 2.0, rng).repeat(_REFINEMENT, 0).repeat(_REFINEMENT, 1)
        write_catalog(folder / "shapes.fits", mock_catalog(sky, HSC_DENSITY, rng, mask=mask))
        write_nz(folder / "nz.txt", *hsc_like_nz())
        write_images(folder / "true_kappa.fits", _PATCH, {"KAPPA": sky.coarsened(_REFINEMENT).kappa})
        settings = {
            "output": "..",
            "seed": seed,
            "sources": {"file": "nz.txt"},
            "catalog": {
                "file": "shapes.fits",
                "patch": {"ra": 180.0, "dec": 0.0, "width_deg": 8, "height_deg": 5},
            },
            "pixel_arcmin": _PATCH.pixel_arcmin,
        }
        (folder / "demo.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        progress(step, 1.0)
    truth = dict(zip(parameters.names, _TRUE_AMPLITUDES, strict=True))
    return run(output / "input" / "demo.yaml", force=again, truth=truth, progress=progress)
