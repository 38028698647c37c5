"""Weak-lensing cosmology beyond two-point statistics."""
