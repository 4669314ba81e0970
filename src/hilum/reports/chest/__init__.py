"""The page of one chest CT, and the packing of what it carries."""
