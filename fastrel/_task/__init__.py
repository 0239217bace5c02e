"""The reliability of a score computed from trials."""
