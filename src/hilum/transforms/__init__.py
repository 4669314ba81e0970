"""MONAI-style transforms and batch augmentation."""
