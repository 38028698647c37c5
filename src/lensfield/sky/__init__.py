"""Patch geometry, Fourier grids, shear and convergence, and map statistics."""
