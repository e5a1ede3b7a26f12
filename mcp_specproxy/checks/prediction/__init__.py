"""The check predictor: which of a project's tests, builds and linters the agent runs next, and when."""
