"""Finding, checking, copying, upgrading and exporting bundles."""
