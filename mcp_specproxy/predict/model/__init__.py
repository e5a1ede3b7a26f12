"""The model predictor, which asks a language model for the next calls. `predictor` is the entry point."""
