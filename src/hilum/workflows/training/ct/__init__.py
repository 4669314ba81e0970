"""What the CT networks are trained on."""
