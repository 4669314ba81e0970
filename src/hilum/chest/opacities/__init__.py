"""Ground glass and consolidation."""
