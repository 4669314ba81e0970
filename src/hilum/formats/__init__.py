"""Files and PACS to typed values and back. Imports neither torch nor MONAI."""
