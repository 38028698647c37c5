"""Cosmology, source distributions, lensing kernels and spectra."""
