"""What each bundle trains on."""
