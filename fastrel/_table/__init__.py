"""DataFrames to checked arrays."""
