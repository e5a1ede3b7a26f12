"""Turning one tool's arguments into their key, by its schema and its declared rules."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from specproxy_canonicalizers.entities import EntityIndex
from specproxy_canonicalizers.rules.declared import read_rules, rewritten
from specproxy_canonicalizers.rules.fuzzy import MAX_TEXT_CHARS, Matcher
from specproxy_canonicalizers.rules.interface import Context
from specproxy_canonicalizers.schema import TooCostly, normalize, shape_of

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Canonicalizer:
    """Computes the keys of one tool's calls. Reuse it: reading the schema and the rules is the slow part."""

    def __init__(
        self,
        schema: Any,
        rules: Mapping[str, Any] | None = None,
        workspace: str | os.PathLike[str] | None = None,
        entities: EntityIndex | None = None,
    ) -> None:
        """`rules` maps arguments to key rules. `workspace` is for `path`, and `entities` for `entity`.

        Raises:
            ValueError: a rule is unknown, or has options that it does not take.
        """
        self._shape = shape_of(schema)
        context = Context(None if workspace is None else os.path.abspath(workspace), entities)
        declared = read_rules(rules or {}, context)
        # `absent` rules go first, so that the schema's default replaces an argument that they remove.
        self._before_schema = [rule for rule in declared if rule.name == "absent"]
        self._after_schema = [rule for rule in declared if rule.name not in ("absent", "fuzzy")]
        self._matchers = {
            rule.argument: rule.rewrite for rule in declared if isinstance(rule.rewrite, Matcher)
        }
        self._names = {rule.name for rule in declared}
        self.knows_defaults = self._shape.is_complete
        """False if the schema was too intricate to read."""
        self.lossy = bool(self._matchers)

    def declares(self, rule: str) -> bool:
        """Whether any argument has the rule of this name."""
        return rule in self._names

    def with_absolute_paths(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with only the `path` rules applied. Unlike a key, they can be sent."""
        for rule in self._after_schema:
            if rule.name == "path":
                arguments = rule.apply(arguments)
        return arguments

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with the schema's defaults filled in, and no declared rule applied.

        Raises:
            TooCostly: the defaults would make them too large.
        """
        filled: dict[str, Any] = normalize(arguments, self._shape)
        return filled

    def steps(self, arguments: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield each rule's name, its argument, and the arguments after it. The last ones make the key."""
        for rule in self._before_schema:
            arguments = rule.apply(arguments)
            yield rule.name, rule.argument, arguments
        try:
            arguments = self.with_defaults(arguments)
        except TooCostly:
            arguments = normalize(arguments)
        yield "schema", "", arguments
        for rule in self._after_schema:
            arguments = rule.apply(arguments)
            yield rule.name, rule.argument, arguments

    def key(self, arguments: dict[str, Any]) -> str:
        """The key: ASCII JSON that is equal for two spellings of one call. Never send it to a server."""
        *_, (_, _, canonical) = self.steps(arguments)
        return _encode(canonical)

    def prepare(self, arguments: dict[str, Any]) -> None:
        """Do the slow part of `similarity` for a guess now, so that no real call waits for it."""
        for matcher, text in self._without_free_text(self.key(arguments))[1]:
            matcher.measure(text[:MAX_TEXT_CHARS], text[:MAX_TEXT_CHARS])

    def similarity(self, key: str, other_key: str) -> float | None:
        """The lowest score among two keys' `fuzzy` arguments.

        None if any other argument differs, or a score is below its threshold.
        """
        if not self.lossy:
            return None
        rest, texts = self._without_free_text(key)
        other_rest, other_texts = self._without_free_text(other_key)
        if rest != other_rest:
            return None
        lowest = 1.0
        for (matcher, text), (_, other_text) in zip(texts, other_texts, strict=True):
            score = matcher.score(text, other_text)
            if score is None:
                return None
            lowest = min(lowest, score)
        return lowest

    def _without_free_text(self, key: str) -> tuple[str, list[tuple[Matcher, str]]]:
        """The key with its `fuzzy` arguments blanked, and their texts with their matchers."""
        arguments = json.loads(key)
        texts: list[tuple[Matcher, str]] = []
        for argument, matcher in self._matchers.items():

            def take(value: Any, matcher: Matcher = matcher) -> Any:
                if not isinstance(value, str):
                    return value
                texts.append((matcher, value))
                return ""

            arguments = rewritten(arguments, argument, take)
        return _encode(arguments), texts
