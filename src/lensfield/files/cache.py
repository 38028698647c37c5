"""The disk cache: CAMB tables, keyed by their inputs, and compiled code."""

import contextlib
import hashlib
import os
import platform
import zipfile
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs

from lensfield.files.atomic import atomic_path
from lensfield.theory.cosmology import Cosmology, MatterTable, run_camb

_TABLE_VERSION = 1  # raise it when `run_camb` changes its grids or accuracy


def cache_folder() -> Path:
    """`$LENSFIELD_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("LENSFIELD_CACHE") or platformdirs.user_cache_dir("lensfield"))


def matter_table(cosmology: Cosmology | None = None) -> MatterTable:
    """Distances and matter power for `cosmology` (default: WMAP9). CAMB runs once per cosmology."""
    cosmology = cosmology or Cosmology()
    key = repr((_TABLE_VERSION, version("camb"), asdict(cosmology)))
    path = cache_folder() / f"matter-{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"
    # A missing or damaged entry is computed again, and a cache that cannot be written costs only time.
    with contextlib.suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        with path.open("rb") as file, np.load(file) as stored:
            arrays = [stored[field.name] for field in fields(MatterTable)[1:]]
        return MatterTable(cosmology.Omega_m, *arrays)
    table = run_camb(cosmology)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            np.savez(temporary, **asdict(table))
    return table


def compilation_folder() -> Path | None:
    """Where JAX may keep compiled code, if that can be written. Such code belongs to one machine."""
    folder = cache_folder() / f"compiled-{platform.node()}"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder if os.access(folder, os.W_OK) else None
