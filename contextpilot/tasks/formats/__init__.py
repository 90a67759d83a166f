"""File formats: the rows of parquet, JSON and CSV files, whatever their fields mean."""
