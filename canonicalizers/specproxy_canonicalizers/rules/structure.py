"""Rules about lists, and about whether an argument is there at all."""

import json
from typing import Any

from specproxy_canonicalizers.rules.interface import ABSENT, Context, Rewrite, choice
from specproxy_canonicalizers.schema import normalize


def unordered(context: Context, duplicates: str = "keep") -> Rewrite:
    """Sort a list, and with `duplicates: drop` remove repeated items."""
    distinct = choice("duplicates", duplicates, "keep", "drop") == "drop"

    def rewrite(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return sorted({repr(item): item for item in value}.values() if distinct else value, key=repr)

    return rewrite


def ignore(context: Context) -> Rewrite:
    """Leave the argument out of the key."""
    return lambda value: ABSENT


def absent(context: Context, values: Any = None) -> Rewrite:
    """Treat some values as if the argument were left out: null, unless others are given."""
    listed = values if isinstance(values, list) else [values]
    # Compared as JSON, because Python holds that 0 equals False.
    spellings = {json.dumps(normalize(value)) for value in listed}
    return lambda value: ABSENT if json.dumps(normalize(value)) in spellings else value
