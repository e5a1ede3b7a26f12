"""The predictors, which watch a session and guess its next calls."""
