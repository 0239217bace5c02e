"""Guesses about the data, one rule to a function."""
