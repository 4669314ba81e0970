"""Geometry, result types, errors and the data specs. Imports no torch."""
