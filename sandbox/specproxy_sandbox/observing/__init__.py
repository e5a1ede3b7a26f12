"""Recording what a run touches, by tracing its system calls. All but `record` runs in the keeper."""
