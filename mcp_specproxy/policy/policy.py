"""One server's policy. A mode comes from the config, a profile or an annotation, in that order."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from mcp_specproxy.calls import ABRIDGED, Call, Guess, JsonObject, as_object, texts_in
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.tools import ToolRule
from mcp_specproxy.policy.addresses import forbidden_address
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT, AllowedGuess, Decision, Facts
from mcp_specproxy.policy.sources import PolicySources
from mcp_specproxy.policy.tool import Ruling, ToolPolicy
from mcp_specproxy.regexes import compiled
from specproxy_canonicalizers import EntityIndex

# Guesses copy from results, which can be of any size, and each guess is checked in several ways.
MAX_GUESS_CHARS = 32_000
MAX_EXPLAINED_CHARS = 2000


class Policy:
    """Decides each call's mode and key, and which guesses may be launched, for one tool list.

    A new tool list makes a new policy. Only the index of entities changes in place.
    """

    def __init__(
        self,
        server: str,
        settings: ServerSettings,
        tools: Sequence[JsonObject] = (),
        facts: Facts | None = None,
        entities: EntityIndex | None = None,
    ) -> None:
        self.server = server
        self.tools = tools
        self.facts = facts or Facts()
        self.sources = PolicySources(settings, tools, self.facts, entities or EntityIndex(settings.aliases))
        self.settings = self.sources.effective_settings()
        self._tools = {tool["name"]: ToolPolicy(tool["name"], tool, self.sources) for tool in tools}

    def updated(self, tools: Sequence[JsonObject], facts: Facts) -> "Policy":
        """A new policy for the same session, after its tool list or facts have changed."""
        return Policy(self.server, self.sources.configured, tools, facts, self.sources.entities)

    def for_conversation(self, earlier: "Policy | None") -> "Policy":
        """This policy for one of several conversations, which keeps the entities of its `earlier` one."""
        if not self._matches_entities:
            return self
        entities = earlier.sources.entities if earlier and earlier._matches_entities else None
        return Policy(self.server, self.sources.configured, self.tools, self.facts, entities)

    def observe(self, result: JsonObject, writes: bool) -> None:
        """Add a real result's entities to the index, if a key rule uses them. Called on the event loop."""
        if self._matches_entities:
            if writes:
                self.sources.entities.doubt()
            self.sources.entities.observe(result, is_whole=ABRIDGED not in result)

    def observe_recorded(self, call: Call, result: JsonObject | None) -> None:
        """`observe`, for a call in a trace, which may be another server's or have no result."""
        if self._matches_entities and call.server == self.server and result is not None:
            self.observe(result, self.decide(call).writes)

    @cached_property
    def _matches_entities(self) -> bool:
        return any(tool.declares("entity") for tool in self._tools.values())

    @cached_property
    def eligible(self) -> frozenset[str]:
        """The tools that are worth guessing, for some arguments at least."""
        return frozenset(name for name, tool in self._tools.items() if tool.eligible)

    def tool(self, name: str) -> ToolPolicy:
        """One tool's policy. For a tool that is not in the list, the mode is always `never`."""
        return self._tools.get(name) or ToolPolicy(name, None, self.sources)

    def decide(self, call: Call) -> Decision:
        tool = self.tool(call.tool)
        return tool.decide(tool.ruling(call.arguments), call.arguments)

    def candidates(self, guesses: Iterable[Guess]) -> list[AllowedGuess]:
        """Filter guesses down to those that may be launched. Called in a thread."""
        # These take a while to import. The first call here comes with the tool list, before any real call.
        if self.eligible:
            import mcp_specproxy.schemas  # noqa: F401

            compiled("")
        if self._reads_sql:
            import specproxy_canonicalizers.sql.reads  # noqa: F401
        return [allowed for allowed in map(self._allow, guesses) if allowed]

    @cached_property
    def _reads_sql(self) -> bool:
        return any(tool.reads_sql for tool in self._tools.values())

    def refusal(self, call: Call, ruling: Ruling) -> str | None:
        """Why this call would not be launched as a guess, whatever its mode."""
        tool = self.tool(call.tool)
        if len(json.dumps(call.arguments)) > MAX_GUESS_CHARS:
            return "its arguments are too long"
        if not tool.accepts(call.arguments):
            return "its arguments do not fit the tool's schema"
        if address := forbidden_address(call.arguments, self._allowed_addresses(ruling.rule)):
            return f"it carries {address}"
        # A server may ignore an argument that it does not declare, and then the effect is real.
        declared = as_object(as_object(tool.definition.get("inputSchema")).get("properties"))
        if ruling.mode == "dry_run" and declared and not ruling.rule.dry_run.keys() <= declared.keys():
            return "the tool does not declare its `dry_run` arguments"
        return self._client_restriction(tool)

    def guard(self, call: Call) -> str | None:
        """Which guard on addresses or of the client would have kept this call from running ahead. Quick."""
        tool = self.tool(call.tool)
        if sum(map(len, texts_in(call.arguments))) <= MAX_EXPLAINED_CHARS:
            allowed = self._allowed_addresses(tool.ruling(call.arguments).rule)
            if address := forbidden_address(call.arguments, allowed):
                return f"it carries {address}; `allow_addresses` can allow that"
        return self._client_restriction(tool)

    def _allow(self, guess: Guess) -> AllowedGuess | None:
        call = guess.call
        tool = self._tools.get(call.tool)
        if tool is None or call.server != self.server:
            return None
        ruling = tool.ruling(call.arguments)
        if ruling.mode == "never" or self.refusal(call, ruling):
            return None
        decision = tool.decide(ruling, call.arguments)
        warmup = ruling.rule.warmup
        if decision.is_lossy:
            ruling.keys.prepare(call.arguments)
        if ruling.mode != "warmup":
            return AllowedGuess(
                guess, decision, replace(call, arguments=tool.arguments_to_send(ruling, call.arguments))
            )
        if warmup is None:
            return AllowedGuess(guess, decision, None)
        read = Call(self.server, warmup.tool, warmup.arguments)
        allowed = self._allow(replace(guess, call=read)) if self.decide(read).mode == "full" else None
        return AllowedGuess(guess, decision, allowed.sends) if allowed else None

    def _client_restriction(self, tool: ToolPolicy) -> str | None:
        """Why the client's permissions forbid running a tool ahead, or None.

        Naming the tool in the config lifts the client's default of asking. Only giving it a mode overrides
        one of the client's explicit rules.
        """
        own_rules = self.settings.tools.get(tool.name)
        if self.facts.restrictions is None or any(rule.mode for rule in own_rules or ()):
            return None
        restriction = self.facts.restrictions(tool.definition)
        return restriction if own_rules is None or restriction != ASKS_BY_DEFAULT else None

    def _allowed_addresses(self, rule: ToolRule) -> list[str]:
        """The server's `allow_addresses`, and the hosts that the rule's conditions name without a `*`."""
        hosts = [host for condition in rule.when.values() for host in condition.host or () if "*" not in host]
        return [*self.settings.allow_addresses, *hosts]
