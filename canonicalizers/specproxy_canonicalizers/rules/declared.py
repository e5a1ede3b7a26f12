"""Reading key rules as they are written, such as `[case, {url: {fragment: drop}}]`, into rewrites."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from specproxy_canonicalizers.rules import paths, structure, text, urls
from specproxy_canonicalizers.rules.entity import EntityRule
from specproxy_canonicalizers.rules.fuzzy import fuzzy
from specproxy_canonicalizers.rules.interface import ABSENT, Context, Rewrite

ENTRY_POINT_GROUP = "specproxy.key_rules"

_BUILT_IN: dict[str, Callable[..., Rewrite]] = {
    "absent": structure.absent,
    "case": text.case,
    "datetime": text.date_and_time,
    "entity": EntityRule,
    "fuzzy": fuzzy,
    "ignore": structure.ignore,
    "path": paths.path,
    "sql": text.sql,
    "unordered": structure.unordered,
    "url": urls.url,
    "uuid": text.uuid,
    "whitespace": text.whitespace,
}
# `entity` needs a name as it was written. A list is sorted once its items have their final spelling.
_PLACES = {"entity": -1, "unordered": 1}


@dataclass(frozen=True, slots=True)
class Rule:
    """One key rule, bound to one argument."""

    argument: str
    """A name, or a dotted path to one; lists on the way are entered."""
    name: str
    rewrite: Rewrite

    def apply(self, arguments: Any) -> Any:
        """A copy with the argument rewritten; parts that the rule does not reach are shared."""
        return rewritten(arguments, self.argument, self.rewrite)


def rewritten(value: Any, argument: str, rewrite: Rewrite) -> Any:
    """A copy of `value` with `rewrite` applied at `argument`, which is a name or a dotted path."""
    if isinstance(value, list):
        return [rewritten(item, argument, rewrite) for item in value]
    if not isinstance(value, dict):
        return value
    name, _, rest = (argument, "", "") if argument in value else argument.partition(".")
    if name not in value:
        return value
    copy = dict(value)
    copy[name] = rewritten(value[name], rest, rewrite) if rest else rewrite(value[name])
    if copy[name] is ABSENT:
        del copy[name]
    return copy


def read_rules(declared: Mapping[str, Any], context: Context) -> list[Rule]:
    """Every argument's rules, in the order in which they apply.

    Raises:
        ValueError: a rule is unknown, or has options that it does not take.
    """
    rules = []
    for argument, written in declared.items():
        items = written if isinstance(written, list | tuple) else [written]
        for item in items:
            if isinstance(item, Mapping):
                rules += [_rule(argument, name, options, context) for name, options in item.items()]
            else:
                rules.append(_rule(argument, item, None, context))
    for rule in rules:
        if isinstance(rule.rewrite, EntityRule):
            beside = (other for other in rules if other.argument == rule.argument)
            rule.rewrite.others = [other.rewrite for other in beside if other.name != "entity"]
    return sorted(rules, key=lambda rule: (-rule.argument.count("."), _PLACES.get(rule.name, 0)))


def _rule(argument: str, written: object, options: Any, context: Context) -> Rule:
    name = str(written).lower()
    named = {str(k).lower(): v for k, v in options.items()} if isinstance(options, Mapping) else {}
    first = () if options is None or isinstance(options, Mapping) else (options,)
    try:
        factory = _BUILT_IN.get(name) or _plugin(name)
        signature = inspect.signature(factory)
        try:
            signature.bind(context, *first, **named)
        except TypeError:
            known = ", ".join(list(signature.parameters)[1:]) or "none"
            raise ValueError(f"cannot take {options!r} (its options: {known})") from None
        return Rule(argument, name, factory(context, *first, **named))
    except ValueError as error:
        raise ValueError(f"key rule `{name}` of `{argument}`: {error}") from None


@cache
def _plugin(name: str) -> Callable[..., Rewrite]:
    from importlib.metadata import entry_points

    installed = {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in installed:
        raise ValueError(f"no such rule (there are: {', '.join(sorted({*_BUILT_IN, *installed}))})")
    try:
        factory: Callable[..., Rewrite] = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load {installed[name].value}: {error}") from None
    return factory
