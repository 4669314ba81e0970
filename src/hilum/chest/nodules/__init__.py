"""Finding, outlining and measuring nodules."""
