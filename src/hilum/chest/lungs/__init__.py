"""The two lungs: their sides, extent and density."""
