"""The types of a chest's findings and corrections, beside those of `hilum.core.anatomy`."""
