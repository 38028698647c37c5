"""Draw the README's picture from a finished demo: python docs/draw_demo.py lensfield-demo"""

import sys
from pathlib import Path

from lensfield.files.maps import read_images
from lensfield.plots.maps import Panel, colour_limit, maps_figure
from lensfield.plots.page import figure_style

folder = Path(sys.argv[1])
truth = read_images(folder / "mock/true_kappa.fits")[0]["KAPPA"][2]
images, patch, _ = read_images(folder / "kappa.fits")
limit = colour_limit(images["MEAN"][2])
panels = [
    Panel("True κ", truth, 2 * limit),
    Panel("Posterior mean, at HSC's depth", images["MEAN"][2], limit),
]
with figure_style():
    maps_figure(panels, patch).savefig(Path(__file__).with_name("demo.png"), dpi=90)
