"""Finding, reading and writing video."""
