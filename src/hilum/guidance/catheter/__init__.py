"""A catheter's pose, and the model laid on it."""
