"""Posteriors of parameters and maps."""
