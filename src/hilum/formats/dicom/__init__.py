"""DICOM: finding and choosing CT series, their geometry and pixels, and SEG, SR and RTSTRUCT."""
