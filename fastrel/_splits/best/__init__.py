"""The best and the worst split, and the correction for having chosen the best."""
