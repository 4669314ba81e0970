"""Many inputs to their case folders, on one machine or many."""
