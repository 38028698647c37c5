"""The `mock` and `validate` sections of the configuration. docs/mocks.md describes each key."""

from typing import Annotated, Literal

from pydantic import Field

from lensfield.pipeline.section import PatchSection, Positive, Section


class MockSection(Section):
    sky: Literal["gaussian", "lognormal"] = "lognormal"
    patch: PatchSection | None = None
    galaxies_per_arcmin2: Positive | list[Positive] | None = None
    shape_noise: Positive = 0.26
    holes: Annotated[float, Field(ge=0, le=0.8)] = 0.0
    amplitudes: Positive | list[Positive] = 1.0
    shifts: Positive | list[Positive] | None = None
    cells_per_pixel: Annotated[int, Field(ge=1, le=16)] = 4


class ValidateSection(Section):
    mocks: Annotated[int, Field(ge=3, le=100_000)] = 80
    level: Literal["catalog", "maps"] = "catalog"
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    scheduler: str | None = None
