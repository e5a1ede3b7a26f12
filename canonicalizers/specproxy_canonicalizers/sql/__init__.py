"""SQL text: whether it only reads, and its layout."""
