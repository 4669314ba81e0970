"""Phantoms, painted lesions, simulated clips and forces."""
