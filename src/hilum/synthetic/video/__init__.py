"""Rendered clips and ultrasound."""
