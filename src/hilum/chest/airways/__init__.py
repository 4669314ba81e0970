"""The bronchial tree."""
