"""CSV files and spreadsheets."""
