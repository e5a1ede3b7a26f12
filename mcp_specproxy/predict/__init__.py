"""The predictors, which guess the next calls, and the loops that run them."""
