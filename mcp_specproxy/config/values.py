"""The building blocks of the config's sections."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def setting_name(key: object) -> str:
    """The standard spelling of a setting's name or choice: lower case, with `_` for `-`."""
    return str(key).lower().replace("-", "_")


def _quantity(value: Any, units: dict[str, Any], example: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", str(value).strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"{value!r} is not {example}")
    return float(float(found[1]) * units[found[2]])


def paired(names: Any) -> Any:
    """Lets a mapping of names to themselves be written as a list of them, or as its one name."""
    names = [names] if isinstance(names, str) else names
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return {name: name for name in names} if is_list else names


Seconds = Annotated[
    float,
    BeforeValidator(lambda v: _quantity(v, _SECONDS, "a time such as 500ms, 30s or 5m")),
    WithJsonSchema({"type": ["number", "string"], "format": "time-span"}),
]
Bytes = Annotated[
    int,
    BeforeValidator(lambda v: int(_quantity(v, _BYTES, "a size such as 500kB or 32MB"))),
    WithJsonSchema({"type": ["number", "string"], "format": "size"}),
]
Probability = Annotated[float, Field(ge=0, le=1)]
AnyCase = BeforeValidator(lambda value: setting_name(value) if isinstance(value, str) else value)
"""Lets a `Literal`'s choices be written in any letter case."""
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
"""Lets a list of one be written as its item."""
Names = Annotated[tuple[str, ...], OneOrMany]


class Section(BaseModel):
    """A mapping of settings. An unknown key is an error; a key without a value keeps its default."""

    # Building validators on first use keeps unused sections off the start-up path.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_names(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        folded = {setting_name(key): value for key, value in data.items()}
        if len(folded) < len(data):
            raise ValueError("a setting is given twice, in different spellings")
        return {
            key: value for key, value in folded.items() if value is not None or key not in cls.model_fields
        }

    def over(self, base: "Section") -> Self:
        """A copy of these settings in which those that were not given come from `base`."""
        inherited = {}
        for name in base.model_fields_set & type(self).model_fields.keys():
            ours = getattr(self, name)
            theirs = getattr(base, name)
            if name not in self.model_fields_set:
                inherited[name] = theirs
            elif isinstance(ours, Section) and isinstance(theirs, Section):
                inherited[name] = ours.over(theirs)
            elif isinstance(ours, dict):
                inherited[name] = {**theirs, **ours}
        return self.model_copy(update=inherited)
