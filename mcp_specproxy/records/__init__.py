"""What is kept and shown: the store, telemetry and reports."""
