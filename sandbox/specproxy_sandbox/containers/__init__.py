"""The parts of a Docker or Podman container: its engine, mounts, variables and private files."""
