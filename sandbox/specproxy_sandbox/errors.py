"""The errors that end a sandboxed run. None of them leaves anything in the workspace."""


class RunRefused(Exception):
    """This run cannot stand in for the real one. The text says why."""


class Unavailable(RunRefused):
    """No sandboxed run can work until the user changes something. The text says what."""


class Unusable(RunRefused):
    """This result cannot be served, but that is no sign that the command's next one cannot be."""


class Stale(RunRefused):
    """Something that the run may depend on has changed since the fork."""
