"""The inputs and outputs of policy: facts about a session, and the decision on one call."""

from collections.abc import Callable
from dataclasses import dataclass

from mcp_specproxy.calls import Call, Guess, JsonObject, result_text
from mcp_specproxy.config.tools import Mode, RateLimit
from mcp_specproxy.policy.near import FirstPage, NearRule
from mcp_specproxy.policy.witnesses.plan import WitnessPlan
from mcp_specproxy.regexes import TooSlow, matches_start
from mcp_specproxy.wire.process import Program

UNDECLARED = "nothing says that it is safe"
"""The reason for `never` where no config, profile or annotation speaks of a tool."""
UNLISTED = "not in the tool list"
ASKS_BY_DEFAULT = "the client would ask first, as no rule allows it"
"""The one restriction that naming a tool in the config lifts."""


@dataclass(frozen=True, slots=True)
class Facts:
    """What a session has learned about its server and client, beyond the config and the tool list."""

    identity: str | None = None
    """The name in the server's `serverInfo`."""
    program: Program | None = None
    roots: tuple[str, ...] = ()
    """The URIs that the client gave when the server asked for its roots."""
    restrictions: Callable[[JsonObject], str | None] | None = None
    """Given a tool's definition, says why the client would not run it without asking, or None."""
    per_call_meta: tuple[str, ...] = ()
    """Unknown `_meta` keys that guesses are sent without. Each tool must pass a check of that."""
    names: Callable[[JsonObject], tuple[str, str]] | None = None
    """Given a sandboxed call's arguments, its `Decision.subject` and `Decision.family`."""
    hooks: Callable[[JsonObject], str | None] | None = None
    """As `restrictions`, but a hook that runs after the tool counts too."""
    is_remote: bool = False
    """The client is on another machine, so its rules cannot be read."""
    longest_result: int | None = None
    """The characters past which the client cuts a result."""
    assumed_profile: str | None = None
    """For a replay, which runs nothing: a profile that applies whatever the tools' fingerprints are."""


@dataclass(frozen=True, slots=True)
class Decision:
    """Policy's answer for one call: its mode, its key, and the settings for a speculation of it."""

    mode: Mode
    reason: str
    """The rule that set the mode, in words for the user."""
    key: str
    subject: str
    """The name under which durations and verdicts are kept: the tool, or in a sandbox one command."""
    writes: bool
    """Whether the real call is a barrier."""
    definition: str = ""
    """A digest of the tool's definition: trust lapses when it changes."""
    ttl: float = 0.0
    comparisons: int = 0
    """How many would-be hits must agree with the real call before one is served."""
    volatile: tuple[str, ...] = ()
    """Globs on the result fields that those comparisons ignore."""
    serve_errors: bool = False
    price: float = 0.0
    timeout: float | None = None
    """How long a speculation may run, where that differs from the server's limit."""
    witness: WitnessPlan | None = None
    near: tuple[NearRule, ...] = ()
    """The ways in which a speculation with another key may answer it."""
    failure: str | None = None
    """A regular expression for the start of an error's text, for a server that sets no `isError`."""
    discard: str | None = None
    """A regular expression for the start of a text that is no error, but that a speculation must not give."""
    rate_limits: tuple[RateLimit, ...] = ()
    joinable: bool = True
    """False where a speculation is sent with a guard, such as a time limit, that the real call lacks."""
    family: str = ""
    """The name under which passed comparisons are kept, where several subjects share them."""
    topics: frozenset[str] | None = None
    """For a write, all that it bears on; for a read, what it depends on. None where no rule narrows that."""
    obstacle: str = ""
    """Why the adapter would not have run this call ahead, though its mode allows that."""

    def bears_on(self, read: "Decision") -> bool:
        """Whether this call may change the other's answer."""
        return self.writes and (
            self.topics is None
            or read.topics is None
            or read.writes
            or not self.topics.isdisjoint(read.topics)
        )

    def may_be_answered_by(self, other: "Decision") -> bool:
        """Whether the other call has this one's key, or is a near match for it. This can be slow."""
        return self.key == other.key or any(
            ours.admits(theirs) for ours in self.near for theirs in other.near
        )

    def failed(self, result: JsonObject) -> bool:
        """Whether a result is an error, which is never served ahead."""
        try:
            if self.failure and matches_start(self.failure, result_text(result)):
                return True
        except TooSlow:
            return True
        return bool(result.get("isError")) and not self.serve_errors

    @property
    def is_lossy(self) -> bool:
        """Whether it may be given the answer to a call that only resembles it."""
        return any(rule.is_lossy for rule in self.near)

    @property
    def page_size(self) -> int | None:
        """How many items it asks for, if it is for the first page of a list that may be cut."""
        return next((rule.size for rule in self.near if isinstance(rule, FirstPage)), None)

    @property
    def eligible(self) -> bool:
        """Whether a speculation can answer the real call."""
        return self.mode in ("full", "sandbox")


@dataclass(frozen=True, slots=True)
class AllowedGuess:
    """A guess that policy allows."""

    guess: Guess
    decision: Decision
    sends: Call | None
    """The call to launch: the guess, its dry run or its warm-up read. None only lists the tools."""
