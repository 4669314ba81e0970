"""The lung bundle's jobs."""
