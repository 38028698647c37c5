"""Independent solves side by side. XLA's FFTs barely use a second core, but they release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_MAX_THREADS = 4  # each holds its own operators in memory


def thread_map(function: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:
    """`map` on a few threads. Results come in order, and do not depend on the number of threads."""
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        yield from pool.map(function, *arguments)
