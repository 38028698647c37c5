"""Column names and calibration recipes of public surveys, as defaults for a configuration's `catalog`."""

from dataclasses import dataclass, field
from typing import Any


def _hsc(prefix: str, weight: str) -> dict[str, str]:
    return {
        "e1": f"{prefix}e1",
        "e2": f"{prefix}e2",
        "weight": f"{prefix}derived_{weight}",
        "e_rms": f"{prefix}derived_rms_e",
        **{name: f"{prefix}derived_shear_bias_{name}" for name in ("m", "c1", "c2")},
    }


@dataclass(frozen=True)
class Preset:
    """`defaults` for the settings, and `cuts` that apply where the catalog still has their columns."""

    defaults: dict[str, Any]
    cuts: dict[str, float] = field(default_factory=dict)


PRESETS = {
    "hsc_y3": Preset(
        {
            "columns": {
                "ra": "i_ra",
                "dec": "i_dec",
                "bin": "hsc_y3_zbin",
                **_hsc("i_hsmshaperegauss_", "weight"),
            },
            "bin_labels": [1, 2, 3, 4],
            "calibration": {"shape": "distortion"},
            "flip_e2": True,
        },
        {"b_mode_mask": 1},
    ),
    "hsc_y1": Preset(
        {
            "columns": {
                "ra": "ira",
                "dec": "idec",
                "z": "photoz_best",
                **_hsc("ishape_hsm_regauss_", "shape_weight"),
            },
            "z_edges": [0.3, 0.6, 0.9, 1.2, 1.5],
            "calibration": {"shape": "distortion"},
            "flip_e2": True,
        }
    ),
    "des_y3": Preset(
        {
            "columns": {
                "e1": "e_1",
                "e2": "e_2",
                "weight": "weight",
                "bin": "bhat",
                "R11": "R11",
                "R22": "R22",
            },
            "bin_labels": [0, 1, 2, 3],
            # Sources are normalised to unit area, which removes the copy of m in the published n(z).
            "calibration": {"subtract_mean": True, "m": [-0.0063, -0.0198, -0.0241, -0.0369]},
        }
    ),
    "kids_1000": Preset(
        {
            "columns": {"ra": "ALPHA_J2000", "dec": "DELTA_J2000", "weight": "weight", "z": "Z_B"},
            "z_edges": [0.1, 0.3, 0.5, 0.7, 0.9, 1.2],
            "calibration": {"subtract_mean": True, "m": [-0.009, -0.011, -0.015, 0.002, 0.007]},
        },
        {"SG_FLAG": 1},
    ),
}
