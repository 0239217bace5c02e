"""Split-halves: their distribution, and the best of them."""
