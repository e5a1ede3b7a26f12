"""The formats of the model APIs: one module for each."""
