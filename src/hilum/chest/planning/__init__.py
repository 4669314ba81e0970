"""What a resection takes, divides and leaves."""
