"""Array types and the angular unit that every layer shares."""

import math
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

ARCMIN = math.pi / 10_800
"""One arcminute in radians."""
