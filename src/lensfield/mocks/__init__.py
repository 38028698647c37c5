"""Simulated skies and catalogs, made without the forward model that they test."""
