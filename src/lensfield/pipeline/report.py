"""`lensfield report`: the page of a finished run, made from its files alone."""

from pathlib import Path

from lensfield.files.maps import read_images, read_shear_maps
from lensfield.files.opening import reading
from lensfield.files.output import output_folder, read_summary
from lensfield.files.results import read_posterior
from lensfield.pipeline.pdf import render_pdf_report
from lensfield.plots.run_report import run_report


def render_run_report(results: Path, target: Path) -> None:
    """Write report.html into `target`, from the files in `results`."""
    kappa, patch, _ = read_images(results / "kappa.fits")
    with reading(results / "config.yaml"):
        settings = (results / "config.yaml").read_text(encoding="utf-8")
    data = read_shear_maps(results / "data.fits")
    page = run_report(
        read_summary(results),
        read_posterior(results / "posterior.nc"),
        kappa,
        patch or data.patch,
        data,
        settings,
    )
    (target / "report.html").write_text(page, encoding="utf-8")


def report(folder: str | Path) -> Path:
    """Write the report of the results in `folder` again, and return its path."""
    folder = Path(folder)
    render = render_pdf_report if read_summary(folder).get("command") == "pdf" else render_run_report
    with output_folder(folder, [], overwrite=True, keep=True) as staging:
        render(folder, staging)
    return folder / "report.html"
