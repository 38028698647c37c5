"""From galaxy shapes to calibrated, pixelised shear maps."""
