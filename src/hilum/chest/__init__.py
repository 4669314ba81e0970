"""Chest anatomy: volumes in, results out."""
