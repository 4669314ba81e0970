"""Masks, lines and captions in picture pixels."""
