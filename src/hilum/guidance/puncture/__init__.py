"""A needle, by image and by force."""
