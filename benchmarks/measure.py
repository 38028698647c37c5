"""Running a measurement in a process of its own, so that it inherits no compiled code or memory."""

import multiprocessing
import re
from pathlib import Path


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def peak_gigabytes():
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
