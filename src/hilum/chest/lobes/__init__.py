"""Fissures, lobes and segments."""
