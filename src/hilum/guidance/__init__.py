"""Surgical guidance: frames and masks in, results out."""
