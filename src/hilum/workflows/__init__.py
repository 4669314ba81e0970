"""What a bundle's run does: a study, a video, a cohort, training."""
