"""Arguments in, a bundle run out. Imports no torch until a bundle runs."""
