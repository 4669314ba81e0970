"""Labelled frames as labelling tools write them, read into one type."""
