"""Map priors, systematics and likelihoods: pure JAX functions of frozen data."""
