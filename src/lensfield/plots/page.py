"""What every report shares: the figures' style, and self-contained HTML pages."""

import base64
import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

INK, MUTED, BLUE, ORANGE = "#1d2433", "#6b7386", "#2459a8", "#d9661f"
BIN_COLOURS = [BLUE, ORANGE, "#2e8b6f", "#8a4fb0", "#c23a56", "#8a7a1e", "#2a9bb8", "#6b7386"]

_TEMPLATES = Environment(
    loader=PackageLoader("lensfield.plots"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def figure_style() -> AbstractContextManager[None]:
    """Matplotlib settings for a block, which leave the caller's own alone."""
    settings: dict[Any, Any] = {
        "font.size": 9,
        "axes.titlesize": 9.5,
        "axes.edgecolor": MUTED,
        "axes.linewidth": 0.7,
        "axes.prop_cycle": cycler(color=BIN_COLOURS),
        "legend.frameon": False,
        "text.usetex": False,
        **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    }
    return mpl.rc_context(settings)


def embed(figure: Figure) -> str:
    """The figure as a PNG data URL."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    """Fill a template of `plots/templates`. Every value is escaped."""
    return _TEMPLATES.get_template(template).render(**values)
