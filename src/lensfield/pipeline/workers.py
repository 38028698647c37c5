"""Running independent jobs on Dask: local processes, or a scheduler that is already running."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from lensfield.errors import LensfieldError
from lensfield.threads import usable_cores


def run_jobs(
    job: Callable[[Any, int], Any],
    shared: Any,
    indices: Sequence[int],
    workers: int | None,
    scheduler: str | None,
) -> Iterator[tuple[int, Any]]:
    """Yield each index with `job(shared, index)`, or with the exception that it raised, as they finish.

    A job whose worker dies runs again on another. One local worker needs no Dask: it is this process.
    """
    workers = min(workers or usable_cores(), len(indices))
    if not indices or (scheduler is None and workers == 1):
        for index in indices:
            try:
                result = job(shared, index)
            except Exception as error:
                result = error
            yield index, result
        return

    from distributed import Client, LocalCluster, as_completed

    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise LensfieldError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        # As the result of a task, and unlike scattered data, this survives the death of a worker.
        held = client.submit(lambda: shared, pure=False)
        futures = {client.submit(job, held, index, pure=False): index for index in indices}
        for future in as_completed(futures, loop=client.loop):
            yield futures[future], future.exception() or future.result()
