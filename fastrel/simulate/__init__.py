"""Data with a known reliability."""
