"""Pulmonary arteries and veins."""
