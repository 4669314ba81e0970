"""Device, precision and weights."""
