"""The settings of one tool: its mode, conditions, key rules and witness; and hand-written guessing rules."""

import re
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mcp_specproxy.config.values import AnyCase, Names, OneOrMany, Probability, Seconds, Section, paired


def _known_rules(rules: dict[str, Any]) -> dict[str, Any]:
    # Imported late: the upstream waits while the config is checked, and most configs have no key rules.
    from specproxy_canonicalizers import Canonicalizer

    Canonicalizer({}, rules)
    return rules


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _expression(text: str) -> str:
    import jmespath

    try:
        jmespath.compile(text)
    except ValueError as error:
        raise ValueError(f"{text!r} is not a JMESPath expression: {error}") from None
    return text


Regex = Annotated[str, AfterValidator(_regex)]
Expression = Annotated[str, AfterValidator(_expression)]

KeyRules = Annotated[
    dict[str, Annotated[tuple[str | dict[str, Any], ...], OneOrMany]], AfterValidator(_known_rules)
]
"""An argument's name, or a dotted path to it, and its rules. An empty list takes a profile's rules away."""

Aliases = dict[str, dict[int | str, Names]]
"""By kind of entity and then by id, the entity's names."""

Mode: TypeAlias = Literal["full", "sandbox", "dry_run", "warmup", "never"]
WitnessKind = Literal[
    "file", "metadata", "listing", "folder", "tree_listing", "tree", "git", "git_diff", "git_history"
]


class WitnessSettings(Section):
    """The files that a tool's result depends on, which are checked before it is served."""

    kind: Annotated[WitnessKind, AnyCase] = Field(description="What the result takes from each path.")
    argument: Names = Field((), description="The arguments that hold a path, or a list of paths.")
    path: Names = Field((), description="Paths that every result depends on.")
    complete: bool = Field(
        False, description="The result depends on nothing else, so it outlives its TTL and barriers."
    )

    @model_validator(mode="after")
    def _names_a_path(self) -> Self:
        if not self.argument and not self.path:
            raise ValueError("a witness needs an `argument` or a `path`")
        return self

    def over(self, base: Section) -> Self:
        """Inherit nothing from `base`, whose `complete` holds only for its own paths."""
        return self


class Condition(Section):
    """Tests on one argument. All that are given must hold."""

    one_of: Annotated[tuple[Any, ...], OneOrMany] | None = Field(None, description="Exact values.")
    glob: Names | None = Field(None, description="Globs on the text.")
    regex: Regex | None = Field(None, description="Must match the whole text.")
    path: Names | None = Field(None, description="Globs on a path, after `.` and `..` are resolved.")
    host: Names | None = Field(None, description="Globs on the host of an HTTP(S) URL.")
    command: Names | None = Field(None, description="Globs on one shell command without operators.")
    sql: Annotated[Literal["read"], AnyCase] | None = Field(
        None, description="One PostgreSQL statement that only reads."
    )
    absent: bool | None = Field(None, description="Whether the argument is left out.")

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("a condition needs a test, such as `glob`")
        return self


class RateLimit(Section):
    """A limit that the server, or the API behind it, puts on calls."""

    calls: int = Field(ge=0, description="0 means no limit.")
    per: Seconds = Field(60, gt=0, description="The period for `calls`.")
    group: str = Field("", description="Tools that name one group share the limit. Default: the tool alone.")
    set_by: Names = Field((), description="The server's flags and variables that change `calls`.")


class Warmup(Section):
    """The read that mode `warmup` makes in place of the guessed call."""

    tool: str = Field(description="A tool whose mode is `full`.")
    arguments: dict[str, Any] = Field({}, description="Its arguments.")


WrittenCondition = Annotated[
    Condition,
    BeforeValidator(
        lambda value: value if isinstance(value, dict | Condition) else {"one_of": value},
        json_schema_input_type=Condition | str | float | bool | list[Any],
    ),
]
"""A condition, or its shorthand: a value or a list of values."""


_FALSE_IS_NONE = BeforeValidator(
    lambda value: None if value is False else value,
    json_schema_input_type=WitnessSettings | Literal[False] | None,
)


class Invalidation(Section):
    """Reads that a write bears on."""

    tool: str = Field(description="A tool's name, or a glob.")
    same: Annotated[
        dict[str, str],
        BeforeValidator(paired, json_schema_input_type=dict[str, str] | list[str] | str),
    ] = Field({}, description="Only reads that have these arguments equal to the write's. `read's: write's`.")


WrittenInvalidation = Annotated[
    Invalidation,
    BeforeValidator(
        lambda value: {"tool": value} if isinstance(value, str) else value,
        json_schema_input_type=Invalidation | str,
    ),
]
"""Reads that a write bears on, or the shorthand: a tool's name."""


class PageSize(Section):
    """Declares that a tool returns one JSON list, and that a smaller size only cuts that list short."""

    argument: str = Field(description="The argument that says how many items to return.")
    default: int | None = Field(None, ge=1, description="The size where it is left out.")
    page: str = Field(
        "page", description="The argument that numbers the pages from 1. Only the first counts."
    )


class ToolRule(Section):
    """A tool's mode and settings, for the calls that meet `when`."""

    mode: Annotated[Mode, AnyCase] | None = Field(
        None, description="How a guess runs. Default: by the profile, or else the annotation."
    )
    when: dict[str, WrittenCondition] = Field({}, description="By argument name; a dot goes into an object.")
    ttl: Seconds | None = Field(None, description="How long a result may be served. Default: the server's.")
    read_only: bool | None = Field(
        None, description="True: the call is no barrier. False: it writes, whatever a hint says."
    )
    trust_hint: bool | None = Field(
        None, description="Its `readOnlyHint` holds, whatever its name or description suggests."
    )
    invalidates: Annotated[tuple[WrittenInvalidation, ...], OneOrMany] | None = Field(
        None, description="All the reads that this write bears on. Default: every read in its domain."
    )
    attach: bool | None = Field(
        None, description="Whether its results may be attached. Default: the server's."
    )
    dry_run: dict[str, Any] = Field({}, description="The arguments that turn a call into a dry run.")
    warmup: Warmup | None = Field(None, description="Default: list the tools, which opens the connection.")
    volatile: Names = Field((), description="Globs on result fields that probation does not compare.")
    probation: int | None = Field(
        None, ge=0, description="Checks before it is served ahead. Default: 2 for a hint, 1 for a sandbox."
    )
    serve_errors: bool = Field(False, description="In a sandbox, `isError` is a result, as for red tests.")
    price: float | None = Field(
        None, ge=0, description="Money per call. Default: the server's, or its profile's."
    )
    timeout: Seconds | None = Field(
        None, description="A speculation that nobody has joined is then cancelled."
    )
    rate_limit: Annotated[tuple[RateLimit, ...], OneOrMany] = Field(
        (), description="Speculations leave most of it to real calls."
    )
    keys: KeyRules = Field({}, description="By argument: the spellings that mean the same.")
    page_size: PageSize | None = Field(None, description="A short page is served from a longer one.")
    witness: Annotated[WitnessSettings | None, _FALSE_IS_NONE] = Field(
        None, description="The files that a result depends on. `false` takes a profile's witness away."
    )
    failure: Regex | None = Field(None, description="A result whose text begins so is an error.")
    discard: Regex | None = Field(None, description="A speculation whose text begins so is not served.")
    prefix: dict[str, str] = Field({}, description="By argument: text that goes before it in a speculation.")
    fingerprint: Names = Field(
        (), description="The rule holds only for these definitions, as `init --json` prints them."
    )

    @model_validator(mode="after")
    def _dry_run_needs_arguments(self) -> Self:
        if self.mode == "dry_run" and not self.dry_run:
            raise ValueError("mode dry_run needs the no-effect arguments, as in `dry_run: {dryRun: true}`")
        return self


ToolRules = Annotated[
    tuple[
        Annotated[
            ToolRule,
            BeforeValidator(
                lambda value: {"mode": value} if isinstance(value, str) else value,
                json_schema_input_type=ToolRule | Mode,
            ),
        ],
        ...,
    ],
    OneOrMany,
]
"""One rule or a list of them. A mode alone is short for a rule."""


class HandRule(Section):
    """A hand-written rule: after one call, guess another.

    Its JMESPath expressions see `arguments`, `result`, `text`, `lines` and `item`.
    """

    after: str = Field(
        description="A glob on the tool that has just answered; `SERVER/TOOL` for another server's."
    )
    call: str = Field(description="The tool to guess.")
    each: Expression | None = Field(None, description="A list; one guess is made for each `item` of it.")
    take: dict[str, Expression] = Field(
        {}, description="Arguments from expressions. A null drops the guess, unless the name ends in `?`."
    )
    arguments: dict[str, Any] = Field({}, description="Constant arguments.")
    limit: int = Field(3, ge=1, le=32, description="The most items to use.")
    probability: Probability = Field(
        0.8, description="Of the first item. Unless it is 1, the rule's record corrects it."
    )
    decay: float = Field(1, gt=0, le=1, description="Multiplies the probability for each further item.")
