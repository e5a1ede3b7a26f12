"""Policy: which calls may run ahead, and under which key. `policy.Policy` is the entry point."""
