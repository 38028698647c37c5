"""How long computations report their progress, without knowing who displays it."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of a step and the fraction of it that is done."""


def silent(step: str, fraction: float) -> None:
    """Report nothing."""
