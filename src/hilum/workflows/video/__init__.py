"""The video bundles' jobs and tasks."""
