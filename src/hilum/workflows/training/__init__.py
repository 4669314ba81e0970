"""Training any bundle."""
