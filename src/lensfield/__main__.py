"""`python -m lensfield`."""

from lensfield.cli import app

app(prog_name="lensfield")
