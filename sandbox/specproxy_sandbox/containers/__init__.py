"""Running a server in a Docker or Podman image: its real instance, and the guesses that stand in for it."""
