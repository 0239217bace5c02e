"""What follows from the results for two scores."""
