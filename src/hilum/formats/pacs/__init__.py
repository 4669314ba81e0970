"""Talking to archives: the spool, C-STORE in both directions, and DICOMweb."""
