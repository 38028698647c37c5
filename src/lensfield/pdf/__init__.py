"""One-point distributions of the convergence and the aperture mass, from large-deviation theory."""
