"""Surfaces and their files."""
