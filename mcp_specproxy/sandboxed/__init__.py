"""The executor that runs speculations in forks of the workspace."""
