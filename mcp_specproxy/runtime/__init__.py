"""The running proxy: the core, the adapters that feed it calls, barriers and executors."""
