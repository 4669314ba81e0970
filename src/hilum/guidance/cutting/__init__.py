"""The cutting curve."""
