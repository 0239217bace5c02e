"""Ratings of people by raters."""
