"""The config file: a model for each section, and a loader whose errors give the file and line."""
