"""The configuration: its sections, their defaults, and reading it from YAML or a dictionary."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from lensfield.catalog.presets import PRESETS
from lensfield.catalog.selection import COLUMNS
from lensfield.errors import LensfieldError
from lensfield.model.systematics import Systematics
from lensfield.pipeline.lognormal_config import SamplerSection, ShiftsSection, ShiftsSetting
from lensfield.pipeline.mock_config import MockSection, ValidateSection
from lensfield.pipeline.pdf_config import PdfSection
from lensfield.pipeline.section import FilePath, PatchSection, Positive, Section, refuse_unknown
from lensfield.theory.cosmology import Cosmology, NonlinearModel

PerBin = float | list[float]


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


class CosmologySection(Section):
    Omega_m: float = Cosmology.Omega_m
    Omega_b: float = Cosmology.Omega_b
    h: float = Cosmology.h
    n_s: float = Cosmology.n_s
    sigma8: float = Cosmology.sigma8
    nonlinear: NonlinearModel = Cosmology.nonlinear

    def build(self) -> Cosmology:
        return Cosmology(**dict(self))


class SourcesSection(Section):
    file: Annotated[list[FilePath] | None, BeforeValidator(_listed)] = None
    planes: Annotated[list[float] | None, BeforeValidator(_listed)] = None
    table: str | None = None
    tracers: list[str] | None = None
    z_at: Literal["centres", "lower_edges", "upper_edges"] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.file is None) == (self.planes is None):
            raise ValueError("give either `file`, with one or several n(z) files, or `planes`.")
        return self


class CalibrationSection(Section):
    shape: Literal["shear", "distortion"] = "shear"
    e_rms: PerBin | None = None
    m: PerBin = 0.0
    c1: PerBin = 0.0
    c2: PerBin = 0.0
    subtract_mean: bool = False
    selection_response: PerBin | None = None
    a_sel: PerBin = 0.0
    m_sel: PerBin = 0.0


class CatalogSection(Section):
    file: FilePath
    preset: Literal["hsc_y1", "hsc_y3", "des_y3", "kids_1000"] | None = None
    table: int | str | None = None
    rows: str | None = None
    columns: dict[str, str | None] = Field(default_factory=dict)
    select: dict[str, float] = Field(default_factory=dict)
    z_edges: list[float] | None = None
    bin_labels: list[int] | None = None
    patch: PatchSection | None = None
    calibration: CalibrationSection = CalibrationSection()
    flip_e1: bool = False
    flip_e2: bool = False
    shape_noise: PerBin | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or str(values.get("preset")) not in PRESETS:
            return values
        preset = PRESETS[values["preset"]].defaults
        merged = preset | dict(values)
        for key in ("columns", "calibration"):
            if isinstance(values.get(key), Mapping):
                merged[key] = preset[key] | dict(values[key])
        # Binning by the other kind of column replaces the preset's.
        own = values["columns"] if isinstance(values.get("columns"), Mapping) else {}
        for chosen, column, key in (("z", "bin", "bin_labels"), ("bin", "z", "z_edges")):
            if own.get(chosen) and column not in own:
                merged |= {"columns": merged["columns"] | {column: None}, key: values.get(key)}
        return merged

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, columns: dict[str, str | None]) -> dict[str, str | None]:
        refuse_unknown(columns, COLUMNS)
        return columns


class ShearMapsSection(Section):
    file: FilePath
    flip_e1: bool = False
    flip_e2: bool = False


class SystematicsSection(Section):
    pixel_window: bool = True
    aliasing: Annotated[float, Field(ge=1, strict=True)] | bool = True
    margin: Annotated[float, Field(ge=0, le=10, strict=True)] | bool = True
    density_noise: bool = True

    def build(self) -> Systematics:
        def amount(setting: float | bool, off: float) -> float:
            return (math.inf if setting else off) if isinstance(setting, bool) else setting

        amounts: dict[str, Any] = {"aliasing": amount(self.aliasing, 1), "margin": amount(self.margin, 0)}
        return Systematics(**dict(self) | amounts)


class MapsSection(Section):
    oversample: int = Field(default=1, ge=1, le=8)
    draws: int | None = Field(default=None, ge=8, le=100_000)


class Config(Section):
    """All settings. docs/configuration.md describes each."""

    output: FilePath = Field(Path("runs/lensfield"), validate_default=True)
    seed: int = Field(0, ge=0)
    cosmology: CosmologySection = CosmologySection()
    sources: SourcesSection
    catalog: CatalogSection | None = None
    shear_maps: ShearMapsSection | None = None
    pixel_arcmin: Positive | None = None
    model: Literal["gaussian", "lognormal"] = "gaussian"
    shifts: ShiftsSetting = ShiftsSection()
    sampler: SamplerSection = SamplerSection()
    infer: Annotated[tuple[Literal["A"], ...], BeforeValidator(_listed), Field(min_length=1)] = ("A",)
    priors: dict[str, tuple[float, float]] = Field(default_factory=dict)
    calibrate_errors: bool = True
    systematics: SystematicsSection = SystematicsSection()
    tolerance: float = Field(0.04, ge=0.002, le=1)
    maps: MapsSection = MapsSection()
    mock: MockSection = MockSection()
    validation: ValidateSection = ValidateSection()
    pdf: PdfSection | None = None
    nulling_sources: SourcesSection | None = None

    def to_yaml(self) -> str:
        """Every setting, defaults included, with absolute paths."""
        return yaml.safe_dump(
            self.model_dump(mode="json"), sort_keys=False, default_flow_style=None, allow_unicode=True
        )


ConfigLike = Config | Mapping[str, Any] | str | Path


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise LensfieldError(f"Line {key.start_mark.line + 1} repeats the key {name!r}. Keep one.")
            seen.add(name)
        return super().construct_mapping(node, deep)


def load_config(source: ConfigLike) -> Config:
    """Check a configuration, given as a YAML file or a dictionary, and fill in its defaults.

    Relative paths start from the file's folder, or for a dictionary from the working folder.
    """
    if isinstance(source, Config):
        return source
    values, folder = source, Path()
    if not isinstance(source, Mapping):
        folder = Path(source).parent
        try:
            with Path(source).open("rb") as file:
                values = yaml.load(file, _UniqueKeyLoader)
        except OSError as error:
            raise LensfieldError(
                f"Cannot read {source}: {error.strerror}. `lensfield init` writes one."
            ) from error
        except yaml.YAMLError as error:
            raise LensfieldError(
                f"{source} is not valid YAML (indent with spaces, not tabs): {error}"
            ) from error
        if not isinstance(values, Mapping):
            raise LensfieldError(
                f"{source} holds no `key: value` settings. `lensfield init` writes an example."
            )
    try:
        return Config.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        raise LensfieldError("\n".join(dict.fromkeys(map(_explain, error.errors())))) from error


def _explain(problem: Any) -> str:
    # Pydantic adds the name of each type that it tried, such as list[float], to the place.
    keys = [
        str(key)
        for key in problem["loc"]
        if str(key).isidentifier() and key not in ("float", "int", "str", "bool")
    ]
    place = ".".join(keys) or "configuration"
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return f"{place}: this key is required."
    if problem["type"] == "value_error":
        return f"{place}: {problem['ctx']['error']}"
    if problem["type"] == "model_type":
        return f"{place}: expected `key: value` settings here; got {problem['input']!r}."
    return f"{place}: {problem['msg']}; got {problem['input']!r}."
