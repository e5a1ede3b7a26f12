"""One tool's policy: which rules hold for a call's arguments, and the decision that follows."""

import hashlib
import json
import posixpath
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.config.tools import Condition, Mode, RateLimit, ToolRule
from mcp_specproxy.policy.decision import UNDECLARED, UNLISTED, Decision
from mcp_specproxy.policy.doubts import DOUBTED, Doubt, doubt_about
from mcp_specproxy.policy.near import near_rules
from mcp_specproxy.policy.profiles import fingerprint
from mcp_specproxy.policy.sources import Clause, PolicySources
from mcp_specproxy.policy.topics import topics_of_read, topics_of_write
from mcp_specproxy.policy.witnesses.plan import WitnessPlan
from mcp_specproxy.regexes import TIME_LIMIT_S, TooSlow, matches_whole
from specproxy_canonicalizers import Canonicalizer
from specproxy_canonicalizers.schema import TooCostly

_ABSENT = object()
_SHELL_SYNTAX = re.compile(r"[;&|<>`$(){}\n\r]")

# A guessed query can scan a whole table that nobody asked about.
SQL_TIMEOUT_S = 5.0
# `shlex` takes 10 ms for this many, and quadratic time for one long word.
MAX_COMMAND_CHARS = 20_000


@dataclass(frozen=True, slots=True)
class Ruling:
    """The mode and settings of a tool for all the calls that meet the same conditions."""

    mode: Mode
    reason: str
    rule: ToolRule
    """The rules whose conditions hold, merged into one."""
    keys: Canonicalizer
    witness_from_profile: bool = False
    rate_limits: tuple[RateLimit, ...] = ()
    doubt: Doubt | None = None
    """The evidence against the tool's hint, where that has set the mode."""


class ToolPolicy:
    """One tool's rules, which give each call a `Ruling` and then a `Decision`."""

    def __init__(self, name: str, definition: JsonObject | None, sources: PolicySources) -> None:
        self.name = name
        self.definition = definition or {}
        self.clauses = [
            clause
            for clause in sources.clauses(name)
            if not clause.rule.fingerprint or fingerprint(self.definition) in clause.rule.fingerprint
        ]
        self._listed = definition is not None
        self._sources = sources
        self._rulings: dict[tuple[bool, ...], Ruling] = {}

    @cached_property
    def schema_canonicalizer(self) -> Canonicalizer:
        """A canonicalizer that knows the schema alone, without declared key rules."""
        return Canonicalizer(self.definition.get("inputSchema"))

    @cached_property
    def _definition_digest(self) -> str:
        """A digest of what probation's verdicts are about: the definition, and the `_meta` keys left out."""
        return _digest(json.dumps(self.definition, sort_keys=True) + "".join(self._sources.per_call_meta))

    @property
    def eligible(self) -> bool:
        """Whether some arguments would give it a mode other than `never`."""
        best_case = [
            clause for clause in self.clauses if not (clause.rule.when and clause.rule.mode == "never")
        ]
        return self._mode(best_case)[0] != "never"

    @property
    def reads_sql(self) -> bool:
        """Whether a condition or key rule of this tool parses SQL."""
        tests = any(test.sql for clause in self.clauses for test in clause.rule.when.values())
        return tests or (self.eligible and self.declares("sql"))

    @property
    def has_key_rules(self) -> bool:
        """Whether a key rule or a near rule lets calls answer each other that the schema keeps apart."""
        return any(clause.rule.keys or clause.rule.page_size for clause in self.clauses)

    def declares(self, key_rule: str) -> bool:
        """Whether any of the tool's rules uses this key rule."""
        return any(Canonicalizer({}, c.rule.keys).declares(key_rule) for c in self.clauses if c.rule.keys)

    @cached_property
    def accepts(self) -> Callable[[JsonObject], bool]:
        """A test of whether arguments fit the tool's schema."""
        from mcp_specproxy.schemas import SchemaCheck

        return SchemaCheck(as_object(self.definition.get("inputSchema")))

    def ruling(self, arguments: JsonObject) -> Ruling:
        """The ruling for these arguments. It is cached by which conditions hold."""
        try:
            if any(clause.rule.when for clause in self.clauses):
                if not self.schema_canonicalizer.knows_defaults:
                    raise TooCostly("its schema is too intricate for a condition to be checked")
                arguments = self.schema_canonicalizer.with_defaults(arguments)
            holding = tuple(_all_hold(clause.rule.when, arguments) for clause in self.clauses)
        except (TooSlow, TooCostly) as problem:
            # It is not guessed, and counts as a write.
            return Ruling("never", str(problem), ToolRule.model_construct(), self.schema_canonicalizer)
        if holding not in self._rulings:
            clauses = [clause for clause, holds in zip(self.clauses, holding, strict=True) if holds]
            self._rulings[holding] = self._merge(clauses)
        return self._rulings[holding]

    def _merge(self, clauses: list[Clause]) -> Ruling:
        """Merge the clauses that hold, which come highest priority first, into one ruling."""
        sources = self._sources
        rule = ToolRule.model_construct()
        mode, reason = self._mode(clauses)
        doubt = self._doubt(clauses)
        if doubt and not doubt.writes and all(clause.rule.read_only is None for clause in clauses):
            rule = ToolRule.model_construct(read_only=True)
        for clause in clauses:
            if clause.from_profile:
                rule = self._with_server_settings(rule)
            rule = rule.over(clause.rule)
        keys = self.schema_canonicalizer
        if rule.keys and mode != "never":
            schema = self.definition.get("inputSchema")
            keys = Canonicalizer(schema, rule.keys, sources.workspace(self.name), sources.entities)
        from_profile = next((clause.from_profile for clause in clauses if clause.rule.witness), False)
        return Ruling(
            mode,
            reason,
            rule,
            keys,
            witness_from_profile=from_profile,
            rate_limits=sources.rate_limits(self.name, rule),
            doubt=doubt,
        )

    def _with_server_settings(self, rule: ToolRule) -> ToolRule:
        """Fill in the `ttl` and `price` that the config gives the whole server, which outrank a profile's."""
        configured = self._sources.configured
        missing = [name for name in ("ttl", "price") if getattr(rule, name) is None]
        given = {name: getattr(configured, name) for name in missing if name in configured.model_fields_set}
        return rule.model_copy(update=given)

    def _mode(self, holding: list[Clause]) -> tuple[Mode, str]:
        """The mode that these clauses give, and the reason in words for the user."""
        if doubt := self._doubt(holding):
            is_drafted = any(_is_drafted(clause.rule) for clause in holding)
            remedy = "trust_hint: true" if is_drafted else "mode: full"
            return "never", f"{DOUBTED}, as {doubt.evidence}; `{remedy}` overrules that"
        return self._declared_mode(holding)

    def _doubt(self, holding: list[Clause]) -> Doubt | None:
        """The evidence against the tool's hint, if nothing but that hint would let it run ahead."""
        rules = [clause.rule for clause in holding]
        if not self._is_hinted or self._declared_mode(holding)[0] != "full":
            return None
        if next((rule.trust_hint for rule in rules if rule.trust_hint is not None), False):
            return None
        if next((rule.witness for rule in rules if "witness" in rule.model_fields_set), None):
            return None
        if any(rule.mode == "full" and not _is_drafted(rule) for rule in rules):
            return None
        return doubt_about(self.definition)

    @property
    def _is_hinted(self) -> bool:
        return as_object(self.definition.get("annotations")).get("readOnlyHint") is True

    def _declared_mode(self, holding: list[Clause]) -> tuple[Mode, str]:
        """As `_mode`, with the tool's hint taken at its word."""
        if not self._listed:
            return "never", UNLISTED
        own = [clause for clause in holding if not clause.from_profile]
        if mode := _first_mode(own):
            return mode
        if any(c.rule.mode not in (None, "never") for c in self.clauses if not c.from_profile):
            return "never", "no condition in the config holds"
        if next((c.rule.read_only for c in own if c.rule.read_only is not None), None) is False:
            return "never", "the config says that it is not read-only"
        if mode := _first_mode(holding):
            return mode
        if self._is_hinted and self._sources.configured.trust_annotations:
            return "full", "the server's readOnlyHint"
        hints = as_object(self.definition.get("annotations"))
        writes = hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True
        return "never", "the server says that it writes" if writes else UNDECLARED

    def decide(self, ruling: Ruling, arguments: JsonObject) -> Decision:
        """The decision for one call: its ruling, plus its key, its witness and the server's defaults."""
        mode = ruling.mode
        rule = ruling.rule
        settings = self._sources.configured
        key = f"{self.name} {ruling.keys.key(arguments)}"
        usual_timeout = SQL_TIMEOUT_S if any(test.sql for test in rule.when.values()) else None
        subject = self.name
        family = ""
        if mode == "sandbox" and self._sources.names:
            subject, family = self._sources.names(arguments)
        elif mode == "sandbox":
            subject = f"{self.name} {_digest(key)}"
        writes = mode != "full" and not rule.read_only
        return Decision(
            mode,
            ruling.reason,
            key,
            subject,
            writes=writes,
            definition=self._definition_digest,
            ttl=settings.ttl if rule.ttl is None else rule.ttl,
            comparisons=self._comparisons(ruling),
            volatile=rule.volatile,
            serve_errors=rule.serve_errors and mode == "sandbox",
            price=settings.price if rule.price is None else rule.price,
            timeout=rule.timeout or usual_timeout,
            witness=self._witness(ruling, arguments),
            near=near_rules(self.name, arguments, ruling.keys, rule.page_size) if mode == "full" else (),
            failure=rule.failure,
            discard=rule.discard,
            rate_limits=ruling.rate_limits,
            joinable=not rule.prefix,
            family=family,
            topics=self._topics(rule, arguments, writes=writes),
        )

    def _comparisons(self, ruling: Ruling) -> int:
        """How many comparisons a tool must pass on probation before its guesses are served."""
        if ruling.rule.probation is not None:
            needed = ruling.rule.probation
        elif ruling.mode == "sandbox":
            needed = 1
        elif ruling.rule.mode:
            needed = 0
        else:
            needed = self._sources.configured.probation
        return max(needed, 1) if self._sources.per_call_meta else needed

    def _topics(self, rule: ToolRule, arguments: JsonObject, *, writes: bool) -> frozenset[str] | None:
        """A call's topics under `invalidates`; None if it may bear on any other call."""
        declared = self._sources.invalidations
        if declared is None:
            return None
        # A key rule says that an argument has several spellings, which could not be compared as text.
        arguments = {name: value for name, value in arguments.items() if not rule.keys.get(name)}
        if not writes:
            return topics_of_read(self.name, arguments, declared)
        if rule.invalidates is None or not self._listed:
            return None
        return topics_of_write(arguments, rule.invalidates, self._sources.tool_names)

    def _witness(self, ruling: Ruling, arguments: JsonObject) -> WitnessPlan | None:
        if ruling.mode != "full" or not ruling.rule.witness:
            return None
        # By configuring a witness, the user says that the server's files are the ones on this machine.
        location = self._sources.location if ruling.witness_from_profile else None
        return WitnessPlan(
            ruling.rule.witness,
            arguments,
            self._sources.workspace(self.name),
            complete=ruling.rule.witness.complete and (location is None or location.certain),
            local=location is None or location.local,
        )

    def arguments_to_send(self, ruling: Ruling, arguments: JsonObject) -> JsonObject:
        """The arguments to send when a guess with these arguments is launched."""
        if ruling.mode == "dry_run":
            return arguments | ruling.rule.dry_run
        if ruling.mode != "full":
            return arguments
        profile = self._sources.profile
        if profile and profile.paths_from == "roots":
            # For a moment after new roots arrive, the server resolves a relative path against the old ones.
            arguments = ruling.keys.with_absolute_paths(arguments)
        return arguments | {
            name: prefix + arguments[name]
            for name, prefix in ruling.rule.prefix.items()
            if isinstance(arguments.get(name), str)
        }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_drafted(rule: ToolRule) -> bool:
    """Whether a rule is as `init` writes it. Its mode then only repeats the tool's hint."""
    return rule.mode == "full" and rule.model_fields_set == {"mode", "probation", "fingerprint"}


def _first_mode(clauses: list[Clause]) -> tuple[Mode, str] | None:
    return next(((clause.rule.mode, clause.source) for clause in clauses if clause.rule.mode), None)


def _all_hold(when: Mapping[str, Condition], arguments: JsonObject) -> bool:
    """Whether the arguments meet every condition."""
    return all(_holds(condition, _argument(arguments, name)) for name, condition in when.items())


def describe_failures(when: Mapping[str, Condition], arguments: JsonObject) -> Iterator[str]:
    """Describe, for the user, each condition that the arguments fail."""
    for name, condition in when.items():
        value = _argument(arguments, name)
        try:
            holds = _holds(condition, value)
        except TooSlow as problem:
            yield f"`{name}` cannot be checked, as {problem}"
            continue
        if not holds:
            why = _why_not_sql(value) if condition.sql and isinstance(value, str) else None
            tests = condition.model_dump_json(exclude_unset=True)
            yield f"`{name}` does not pass {tests}" + (f", as {why}" if why else "")


def _argument(arguments: JsonObject, name: str) -> Any:
    """The argument with this name or dotted path, or `_ABSENT`."""
    if name in arguments:
        return arguments[name]
    value: Any = arguments
    for step in name.split("."):
        value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _holds(condition: Condition, value: Any) -> bool:
    """Whether a value meets a condition. A list does if it has items, and each is a text that does."""
    if value is _ABSENT or condition.absent:
        return value is _ABSENT and bool(condition.absent)
    if condition.one_of is not None and not any(_same(value, choice) for choice in condition.one_of):
        return False
    if not condition.model_fields_set - {"one_of", "absent"}:
        return True
    texts = value if isinstance(value, list) else [value]
    started = time.thread_time()
    for text in texts:
        if not isinstance(text, str) or not _text_holds(condition, text):
            return False
        if len(texts) > 1 and time.thread_time() - started > TIME_LIMIT_S:
            raise TooSlow("an argument has too many items for its condition")
    return bool(texts)


def _same(value: Any, choice: Any) -> bool:
    return bool(value == choice) and isinstance(value, bool) == isinstance(choice, bool)


def _text_holds(condition: Condition, text: str) -> bool:
    return (
        (condition.glob is None or matches_any(text, condition.glob))
        and (condition.regex is None or matches_whole(condition.regex, text))
        and (condition.path is None or _path_holds(text, condition.path))
        and (condition.host is None or matches_any(_host(text), map(str.lower, condition.host)))
        and (condition.command is None or _command_holds(text, condition.command))
        and (condition.sql is None or _why_not_sql(text) is None)
    )


def _why_not_sql(text: str) -> str | None:
    from specproxy_canonicalizers.sql.reads import why_not_a_read

    return why_not_a_read(text)


def _path_holds(text: str, globs: Iterable[str]) -> bool:
    path = posixpath.normpath(text.replace("\\", "/"))
    return ".." not in path.split("/") and matches_any(path, globs)


def _host(text: str) -> str:
    """The host of an HTTP(S) URL; empty unless every URL parser would read the same one."""
    try:
        parts = urlsplit(text)
    except ValueError:
        return ""
    plain = parts.scheme in ("http", "https") and not re.search(r"[\\@\s%]", parts.netloc)
    return (parts.hostname or "") if plain else ""


def _command_holds(text: str, globs: Iterable[str]) -> bool:
    if len(text) > MAX_COMMAND_CHARS:
        raise TooSlow("the command is too long to check")
    try:
        return not _SHELL_SYNTAX.search(text) and matches_any(shlex.join(shlex.split(text)), globs)
    except ValueError:
        return False
