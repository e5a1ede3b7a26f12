"""The running proxy's core. It carries out the engine's decisions, and knows no adapter and no feature."""
