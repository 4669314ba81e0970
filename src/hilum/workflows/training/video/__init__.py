"""What the video bundles add to the training loop."""
