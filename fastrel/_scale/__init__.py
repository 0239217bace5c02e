"""Alpha and the other coefficients of a scale."""
