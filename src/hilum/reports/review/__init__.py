"""What cohort.html needs for a check by eye: doubts and pictures."""
