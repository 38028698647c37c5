"""The `lensfield` command: arguments, progress and error display."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBars
from rich.table import Table
from rich.text import Text

import lensfield
from lensfield.errors import LensfieldError
from lensfield.progress import Progress

if TYPE_CHECKING:
    from lensfield.pipeline.pdf import PdfResult
    from lensfield.pipeline.run import RunResult

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# File and column names are users' text: Rich must not read them as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

ConfigFile = Annotated[Path, typer.Argument(help="A YAML configuration, such as `lensfield init` writes.")]
Force = Annotated[bool, typer.Option("--force", help="Replace earlier results.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from an earlier run of this configuration.")]


@contextmanager
def _command() -> Iterator[Progress]:
    """Show progress bars, and turn a refusal into its message and exit status 2."""
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    try:
        with ProgressBars(*columns, console=err, disable=not err.is_terminal) as bars:

            def progress(step: str, fraction: float) -> None:
                if step not in tasks:
                    tasks[step] = bars.add_task(step, total=1.0)
                    if not err.is_terminal:
                        err.print(f"{step} ...")
                bars.update(tasks[step], completed=fraction)

            yield progress
    except LensfieldError as error:
        err.print(Text.assemble(("Error: ", "bold red"), str(error)))
        raise typer.Exit(2) from None


def _keep_compilations() -> None:
    """Let the next run reuse this one's compiled code. Only the command does this, as it is global to JAX."""
    import jax

    from lensfield.files.cache import compilation_folder

    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := compilation_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _show_warnings(summary: Mapping[str, Any]) -> None:
    for warning in summary["warnings"]:
        out.print(Text.assemble(("Warning: ", "bold yellow"), warning))


def _show_run(result: "RunResult") -> None:
    from lensfield.arrays import decimals

    summary, bins = result.summary, result.summary["bins"]
    _show_warnings(summary)
    table = Table("Bin", "Mean z", *["Galaxies", "Shape noise"] * ("galaxies" in bins), box=None)
    for index, z in enumerate(bins["mean_redshift"]):
        counts = (
            [f"{bins['galaxies'][index]:,}", f"{bins['shape_noise'][index]:.4f}"]
            if "galaxies" in bins
            else []
        )
        table.add_row(str(index + 1), f"{z:.3f}", *counts)
    out.print("", table, "", sep="\n")
    with_truth = any("truth" in entry for entry in summary["parameters"].values())
    table = Table("Parameter", "Mean ± sd", "95% interval", *["Truth"] * with_truth, box=None)
    for name, entry in summary["parameters"].items():
        mean, sd, low, high = (
            f"{x:.{decimals(entry['sd'])}f}" for x in (entry["mean"], entry["sd"], *entry["interval_95"])
        )
        table.add_row(
            name, f"{mean} ± {sd}", f"{low} to {high}", *[f"{entry['truth']:g}"] if "truth" in entry else []
        )
    out.print(table)
    fit = summary["fit"]
    out.print(f"\nchi^2 per degree of freedom: {fit['chi2'] / fit['degrees_of_freedom']:.3f}")
    out.print(f"Report: {result.output / 'report.html'}")


def _show_pdf(result: "PdfResult") -> None:
    summary = result.summary
    _show_warnings(summary)
    table = Table("Bin", "Source z", "Sigma", "Skewness", box=None)
    for number, z, sigma, skewness in zip(
        *(summary[key] for key in ("bins", "mean_redshift", "sigma", "skewness")), strict=True
    ):
        table.add_row(str(number), f"{z:.3f}", f"{sigma:.3e}", f"{skewness:.3g}")
    out.print("", table, "", summary["validity"], sep="\n")
    if summary["density"]:
        out.print(f"Densities: {result.output / 'points.csv'}")
    out.print(f"Report: {result.output / 'report.html'}")


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(f"lensfield {lensfield.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Weak-lensing cosmology beyond two-point statistics."""


@app.command()
def demo(output: Annotated[Path, typer.Option(help="The folder to write.")] = Path("lensfield-demo")) -> None:
    """Simulate an HSC-like catalog, analyse it, and show the truth beside the result."""
    with _command() as progress:
        _keep_compilations()
        result = lensfield.demo(output, progress=progress)
    _show_run(result)


@app.command()
def init(file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("lensfield.yaml")) -> None:
    """Write a commented configuration."""
    with _command():
        lensfield.init(file)
    out.print(f"Wrote {file}. Set its file names, then: lensfield run {file}")


@app.command()
def run(config: ConfigFile, force: Force = False, resume: Resume = False) -> None:
    """Infer parameters and mass maps from a shape catalog."""
    with _command() as progress:
        settings = lensfield.load_config(config)
        _keep_compilations()
        result = lensfield.run(settings, force=force, resume=resume, progress=progress)
    _show_run(result)
    if not result.summary.get("converged", True):
        raise typer.Exit(3)


@app.command()
def mock(config: ConfigFile, force: Force = False) -> None:
    """Simulate a shape catalog of the configured survey."""
    with _command() as progress:
        analysis = lensfield.mock(lensfield.load_config(config), force=force, progress=progress)
    out.print(f"Wrote {analysis.with_name('shapes.fits')}. Analyse it with: lensfield run {analysis}")


@app.command()
def validate(config: ConfigFile, force: Force = False) -> None:
    """Analyse many mocks, and report the bias and the coverage. Goes on where it stopped."""
    with _command() as progress:
        result = lensfield.validate(lensfield.load_config(config), force=force, progress=progress)
    _show_warnings(result.summary)
    table = Table("Parameter", "Bias", "Scatter / error", "68% covers", "95% covers", box=None)
    for name, entry in result.summary["parameters"].items():
        bias = "{bias:+.4f} ± {bias_error:.4f}".format(**entry)
        table.add_row(
            name,
            bias,
            *"{scatter_over_error:.2f} {coverage_68:.0%} {coverage_95:.0%}".format(**entry).split(),
        )
    out.print("", table, "", f"Report: {result.output / 'report.html'}", sep="\n")
    if result.summary["failed"]:
        raise typer.Exit(3)


@app.command()
def pdf(config: ConfigFile, force: Force = False) -> None:
    """Predict the joint PDF of the convergence or the aperture mass, and compare it with data."""
    with _command() as progress:
        settings = lensfield.load_config(config)
        result = lensfield.run_pdf(settings, force=force, progress=progress)
    _show_pdf(result)


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="The output folder of a finished run.")]) -> None:
    """Write a run's report again."""
    with _command():
        path = lensfield.report(folder)
    out.print(f"Report: {path}")
