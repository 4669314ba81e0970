"""Nodules, and the resections that remove them."""
