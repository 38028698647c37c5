"""The array type, the angular unit and the rounding that every layer shares."""

import math
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

ARCMIN = math.pi / 10_800
"""One arcminute in radians."""


def decimals(error: float) -> int:
    """The number of decimal places that shows two digits of `error`."""
    return max(0, 1 - math.floor(math.log10(error))) if error > 0 else 3
