"""A recorded session as turns in time, and the server whose point of view it is played from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TypeAlias
from urllib.parse import urlsplit

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.config.root import Config
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.engine.timings import PRIOR_DURATION_S, PRIOR_WINDOW_S
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.profiles import likely_profile
from mcp_specproxy.replay.format import ActionEvent, CallEvent, Session, UserEvent


@dataclass(frozen=True)
class Subject:
    """The server that a trace is learned or replayed for, with its policy and those of other servers."""

    policy: Policy
    neighbours: Mapping[str, Policy] = field(default_factory=dict)
    """The other servers' policies, by name. A call to a server that is not among them counts as a write."""

    @classmethod
    def of(cls, server: str, config: Config, tools: Mapping[str, Sequence[JsonObject]]) -> "Subject":
        """Build the policies from the config. `tools` has the tool list of each server that is known.

        A server gets the profile that its tools' fingerprints show, or else the one that its name, command
        or URL suggests.
        """
        policies = {name: _recorded_policy(name, config, listed) for name, listed in tools.items()}
        return cls(policies[server], policies)

    def attaching(self) -> "Subject":
        """The same, with `attach: true` for the server."""
        settings = self.policy.sources.configured.model_copy(update={"attach": True})
        return Subject(Policy(self.server, settings, self.policy.tools, self.policy.facts), self.neighbours)

    @property
    def server(self) -> str:
        return self.policy.server

    @property
    def profile(self) -> str | None:
        """The name of the profile that applies."""
        profile = self.policy.sources.profile
        return profile.name if profile else None

    @property
    def listing(self) -> ToolsListed:
        """The server's tool list, as context for predictors."""
        return ToolsListed(self.policy.tools, self.policy.eligible)

    def writes(self, call: Call) -> bool:
        """Whether the call is a barrier for this server."""
        policy = self.policy if call.server == self.server else self.neighbours.get(call.server)
        if policy is None:
            return True
        ours = self.policy.settings.domain
        theirs = policy.settings.domain
        shared = not ours or not theirs or not set(ours).isdisjoint(theirs)
        return shared and policy.decide(call).writes


def _recorded_policy(server: str, config: Config, tools: Sequence[JsonObject]) -> Policy:
    settings = config.server(server)
    # The folders that a program lies in, such as ~/github, say nothing about it.
    programs = [PurePath(word).name for word in settings.argv]
    host = urlsplit(settings.url or "").hostname or ""
    profile = likely_profile([server, host, *programs], tools)
    return Policy(server, settings, tools, Facts(assumed_profile=profile))


@dataclass(frozen=True, slots=True)
class Batch:
    """Calls that were issued together, with no window between them."""

    calls: list[CallEvent]


Turn: TypeAlias = UserEvent | ActionEvent | Batch


def turns(session: Session) -> list[Turn]:
    """A session's events, with calls that were issued together grouped into batches."""
    found: list[Turn] = []
    for event in session.events:
        last = found[-1] if found else None
        if isinstance(event, UserEvent | ActionEvent):
            found.append(event)
        elif isinstance(event, CallEvent):
            if isinstance(last, Batch) and event.turn is not None and event.turn == last.calls[0].turn:
                last.calls.append(event)
            else:
                found.append(Batch([event]))
    return found


def pause_before(turn: Turn) -> float:
    """The seconds of thinking or typing before a turn: as recorded, or else assumed."""
    recorded = turn.calls[0].think_s if isinstance(turn, Batch) else turn.think_s
    if recorded is None:
        return 0.0 if isinstance(turn, UserEvent) else PRIOR_WINDOW_S
    return recorded


def duration(event: CallEvent | ActionEvent) -> float:
    """The seconds that a tool took: as recorded, or else assumed."""
    return PRIOR_DURATION_S if event.tool_s is None else event.tool_s


def call_of(event: CallEvent, server: str) -> Call:
    """The call in an event. It goes to `server` unless the event names another."""
    return Call(event.server or server, event.tool, event.arguments)


def action_of(event: ActionEvent, at: float) -> ClientAction:
    """An action as a hook would have reported it at the time `at`."""
    return ClientAction(at, "PostToolUse", event.tool, event.input, event.output, event.writes)


def contexts(session: Session, server: str, writes: Callable[[Call], bool]) -> Iterator[Context]:
    """What predictors would have seen of the session, at the times at which it ran without a proxy.

    Calls that name no server are `server`'s.
    """
    now = 0.0
    issued = 0
    for turn in turns(session):
        now += pause_before(turn)
        if isinstance(turn, UserEvent):
            yield UserPrompt(now, turn.text)
        elif isinstance(turn, ActionEvent):
            now += duration(turn)
            yield action_of(turn, now)
        else:
            numbered = list(enumerate(turn.calls, issued))
            for call_id, event in numbered:
                call = call_of(event, server)
                yield CallStarted(now, call_id, call, writes(call))
            for call_id, event in sorted(numbered, key=lambda pair: duration(pair[1])):
                yield CallEnded(now + duration(event), call_id, call_of(event, server), event.result)
            now += max(map(duration, turn.calls))
            issued += len(numbered)
