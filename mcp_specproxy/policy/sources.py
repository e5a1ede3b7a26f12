"""Combining a server's config with its built-in profile."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.tools import RateLimit, ToolRule
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.profiles import FileLocation, choose_profile, locate_files, named_profile
from mcp_specproxy.wire.process import Program
from specproxy_canonicalizers import EntityIndex

_SERVER_SETTINGS = {"domain", "stateless", "min_duration"}
# These only keep guesses away from real calls, so they hold for any release of the server.
_SERVER_CAUTIONS = {"separate_instance", "blocking", "stop_after"}


@dataclass(frozen=True, slots=True)
class Clause:
    """One rule for a tool, and where it came from."""

    rule: ToolRule
    source: str
    """In words for the user."""
    from_profile: bool


class PolicySources:
    """What every tool's policy is built from: the config, the profile, and where the server's files are."""

    def __init__(
        self, configured: ServerSettings, tools: Sequence[JsonObject], facts: Facts, entities: EntityIndex
    ) -> None:
        self.configured = configured
        self.entities = entities
        self.tool_names = [tool["name"] for tool in tools]
        self.invalidations = configured.invalidations
        self.per_call_meta = facts.per_call_meta
        self.names = facts.names
        program = facts.program
        self._program = program
        environ = program.env if program else {}
        profile = choose_profile(facts.identity, tools, environ) if configured.profile else None
        self.is_assumed = False
        """Whether the profile applies by `Facts.assumed_profile` alone, as no fingerprint matches."""
        if configured.profile and profile is None and facts.assumed_profile:
            profile = named_profile(facts.assumed_profile, environ)
            self.is_assumed = True
        self.profile = profile
        known = {tool["name"] for tool in tools if profile and tool["name"] in profile.fingerprints}
        vouched_for = {tool["name"] for tool in tools if profile and profile.vouches_for(tool)}
        self.trusted = known if self.is_assumed else vouched_for
        """The tools whose definitions the profile was checked against, or is assumed to have been."""
        self.changed = known - self.trusted
        """The tools that the profile knows, but with another definition."""
        self.location = FileLocation(local=False, certain=False)
        if profile and program and not configured.runs_in_container:
            roots = facts.roots if profile.paths_from == "roots" else None
            self.location = locate_files(program.argv, program.cwd, profile.program, roots)

    def effective_settings(self) -> ServerSettings:
        """The config's settings, with the profile's where the config gives none.

        Once a tool has changed, only the profile's cautions and guessing rules apply. A rule allows nothing:
        its guesses run only where the tool's own policy lets them.
        """
        if self.profile is None:
            return self.configured
        rules = tuple(rule for rule in self.profile.rules if rule.call in self.tool_names)
        is_unchanged = self.trusted and not self.changed
        offered = _SERVER_CAUTIONS | _SERVER_SETTINGS if is_unchanged else _SERVER_CAUTIONS
        inherited = (self.profile.model_fields_set & offered) - self.configured.model_fields_set
        update = {name: getattr(self.profile, name) for name in inherited}
        return self.configured.model_copy(update={**update, "rules": self.configured.rules + rules})

    def clauses(self, tool: str) -> list[Clause]:
        """The rules for a tool, highest priority first."""
        found = [
            Clause(rule, f"the config's rule for {glob}", from_profile=False)
            for glob, rule in _matching_rules(self.configured.tools, tool)
        ]
        if self.profile:
            for _, rule in _matching_rules(self.profile.tools, tool):
                kept = rule if tool in self.trusted else _restrictions_only(rule)
                found.append(Clause(kept, f"the {self.profile.name} profile", from_profile=True))
        return found

    def rate_limits(self, tool: str, rule: ToolRule) -> tuple[RateLimit, ...]:
        """The limits on a tool's calls, each with its group, and with `calls` as the server was started."""
        shared = self.profile.rate_limit if self.profile and "rate_limit" not in rule.model_fields_set else ()
        limits = []
        for limit in (*rule.rate_limit, *shared):
            if calls := _calls_allowed(limit, self._program):
                limits.append(limit.model_copy(update={"calls": calls, "group": limit.group or tool}))
        return tuple(limits)

    def workspace(self, tool: str) -> str | None:
        """The folder against which the server resolves this tool's relative paths, if that is known."""
        if self.profile and self.profile.program:
            return (self.location.folder if tool in self.trusted else None) or self.configured.workspace
        return self.configured.workspace or self.configured.cwd


def _calls_allowed(limit: RateLimit, program: Program | None) -> int:
    """A limit's calls, or the number that the server is started with in one of its `set_by` settings."""
    if program is None:
        return limit.calls
    words = [part for word in program.argv for part in word.split("=", 1)]
    given = {**program.env, **dict(pairwise(words))}
    return next((int(given[name]) for name in limit.set_by if given.get(name, "").isdecimal()), limit.calls)


def _matching_rules(by_glob: Mapping[str, Sequence[ToolRule]], tool: str) -> list[tuple[str, ToolRule]]:
    """Each rule whose glob matches the tool: its own name first, then the globs with the most letters."""
    globs = sorted(
        (glob for glob in by_glob if glob == tool or fnmatchcase(tool, glob)),
        key=lambda glob: (glob != tool, -len(re.sub(r"[*?]", "", glob))),
    )
    return [(glob, rule) for glob in globs for rule in by_glob[glob]]


def _restrictions_only(rule: ToolRule) -> ToolRule:
    """The parts of a profile's rule that only restrict speculation, for an unknown or changed tool."""
    kept: JsonObject = {
        "mode": "never" if rule.mode == "never" else None,
        "when": rule.when,
        "failure": rule.failure,
        "discard": rule.discard,
        "price": rule.price,
        "rate_limit": rule.rate_limit,
        "witness": rule.witness and rule.witness.model_copy(update={"complete": False}),
    }
    return ToolRule.model_construct(None, **{name: value for name, value in kept.items() if value})
