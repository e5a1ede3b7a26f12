"""One server's settings."""

import json
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.config.tools import Aliases, HandRule, Invalidation, Regex, ToolRules
from mcp_specproxy.config.values import (
    AnyCase,
    Bytes,
    Names,
    OneOrMany,
    Probability,
    Seconds,
    Section,
    paired,
)

Text = Annotated[
    str,
    BeforeValidator(
        lambda value: json.dumps(value) if isinstance(value, bool) else value,
        json_schema_input_type=str | float | bool,
    ),
]
"""A string that may be written as a number or a boolean."""


# The transport sets these itself, or they describe one hop.
_OWN_HEADERS = re.compile(
    r"host|accept(-encoding)?|content-.*|transfer-encoding|connection|upgrade|te|expect|last-event-id|mcp-.*"
)


def _forwardable(headers: dict[str, str]) -> dict[str, str]:
    for name in (*headers, *headers.values()):
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of a header")
        if _OWN_HEADERS.fullmatch(name.lower()):
            raise ValueError(f"{name} belongs to the transport, and cannot be forwarded")
    return {ours.lower(): theirs.lower() for ours, theirs in headers.items()}


class Limits(Section):
    """Limits on one conversation's speculations."""

    concurrent: PositiveInt = Field(
        4, description="Speculations in flight. Unless set, up to 16 likely ones while the server keeps up."
    )
    held: PositiveInt = Field(64, description="Finished speculations.")
    memory: Bytes = Field(32 * 2**20, description="Bytes of finished speculations.")
    timeout: Seconds = Field(120, gt=0, description="A speculation that nobody has joined is then cancelled.")


class Budget(Section):
    """What speculation may spend, over all proxies that share a store. Real calls are not counted."""

    concurrent: int | None = Field(None, ge=0, description="Speculations and model requests in flight.")
    calls_per_minute: int | None = Field(None, ge=0, description="Over any 60 seconds.")
    money_per_day: float | None = Field(
        None, ge=0, description="Over any 24 hours. Where no budget sets it, paid models may cost 1."
    )


class AttachmentSettings(Section):
    """Limits on what is attached to one reply."""

    wait: Seconds = Field(
        2, description="The longest that the reply is held. If you set it, a late result gets all of it."
    )
    count: PositiveInt = Field(12, description="The most results.")
    size: Bytes = Field(32_000, description="The most characters, with the reply's own text.")
    text: float = Field(
        0.08, gt=0, description="The share by which results may grow; past it, only sure ones."
    )
    probability: Probability = Field(0.3, description="A less likely result is not attached.")
    control: Probability = Field(
        0.08, description="The share that is withheld, to measure and to go on learning."
    )
    beside_structured: bool = Field(
        False, description="Also attach to a reply with `structuredContent`. Some clients then drop all text."
    )


class Behaviour(Section):
    """The settings that `defaults` can give every server."""

    workspace: str | None = Field(
        None, description="The folder that the server works on. A relative one counts from the config's."
    )
    domain: Names = Field(
        (), description="Names for its state. A write discards guesses in the same domain. Default: all."
    )
    barrier_scope: Annotated[Literal["domain", "conversation"], AnyCase] = Field(
        "domain",
        description="With `conversation`, one conversation's writes leave the others' guesses alone.",
    )
    profile: bool = Field(True, description="Whether a built-in profile may apply to the server.")
    trust_annotations: bool = Field(True, description="Whether `readOnlyHint` lets a tool run ahead.")
    ttl: Seconds = Field(30, description="How long a finished speculation may be served.")
    sees_agent: bool = Field(
        False, description="The agent has no tool that specproxy does not see, so no pause hides an action."
    )
    while_typing: bool = Field(
        False,
        description="The user changes nothing here, so guesses run while they type and outlast a prompt.",
    )
    probation: int = Field(2, ge=0, description="Checks for a tool known only by its annotation.")
    recheck: Probability = Field(0, description="The share of later hits that is checked again.")
    allow_addresses: Names = Field((), description="Globs on hosts and paths that a guess may carry.")
    ignore_meta: Names = Field(
        (), description="Globs on `_meta` keys, and on `baggage/MEMBER`, that change no answer."
    )
    eagerness: Annotated[Literal["cautious", "balanced", "eager"], AnyCase] = Field(
        "balanced", description="How much waste a saved second is worth."
    )
    min_duration: Seconds = Field(0.01, description="A faster tool is not worth a guess.")
    price: float = Field(0, ge=0, description="Money per call, for tools without a price of their own.")
    serial: bool = Field(False, description="Calls should not overlap. Without this, it is found out.")
    stateless: bool = Field(False, description="A second instance would give the same answers.")
    pool: PositiveInt = Field(
        32, description="The most instances that a gateway shares, if it is `stateless`."
    )
    separate_instance: bool = Field(
        False, description="Speculations run only on a second instance, one at a time."
    )
    blocking: bool = Field(
        False, description="A call can hold up others. Speculations run only on a second instance, together."
    )
    stop_after: Regex | None = Field(
        None, description="Nothing is guessed on a connection after a write with an argument that begins so."
    )
    cancel: bool = Field(
        True, description="Whether the server gets `notifications/cancelled` for a discarded speculation."
    )
    attach: bool = Field(False, description="Whether likely next results are added to a read's reply.")
    attachments: AttachmentSettings = Field(
        default_factory=AttachmentSettings, description="Limits on those."
    )
    limits: Limits = Field(default_factory=Limits, description="For one conversation.")
    budget: Budget = Field(default_factory=Budget, description="For this server.")
    sandbox: SandboxConfig = Field(
        default_factory=SandboxConfig, description="For tools with mode `sandbox`."
    )
    tools: dict[str, ToolRules] = Field(
        {}, description="By tool name or glob. A mode alone is short for a rule."
    )
    aliases: Aliases = Field({}, description="By kind of entity and id: its names, for `entity` key rules.")
    rules: Annotated[tuple[HandRule, ...], OneOrMany] = Field((), description="Guesses by hand.")

    @property
    def uses_sandbox(self) -> bool:
        return any(rule.mode == "sandbox" for rules in self.tools.values() for rule in rules)

    @property
    def runs_in_container(self) -> bool:
        """Whether a stdio server runs in the sandbox's image, for real calls as for guesses."""
        return self.uses_sandbox and self.sandbox.is_container

    @property
    def attaches(self) -> bool:
        return self.attach or any(rule.attach for rules in self.tools.values() for rule in rules)

    @property
    def invalidations(self) -> list[Invalidation] | None:
        """All that its rules give under `invalidates`, or None if none has that setting."""
        lists = [rule.invalidates for rules in self.tools.values() for rule in rules]
        given = [items for items in lists if items is not None]
        return [invalidation for items in given for invalidation in items] if given else None


class ServerSettings(Behaviour):
    """One upstream server: how to reach it, and how to speculate on it."""

    command: str | None = Field(None, description="The program, unless the command line gives one.")
    args: Annotated[tuple[Text, ...], OneOrMany] = Field((), description="Its arguments.")
    env: dict[str, Text] = Field({}, repr=False, description="More variables for it.")
    cwd: str | None = Field(None, description="The folder that it starts in.")
    url: str | None = Field(None, pattern=r"(?i)^https?://", description="For a remote server.")
    headers: dict[str, Text] = Field({}, repr=False, description="Sent with each request to `url`.")
    forward_headers: Annotated[
        dict[str, str],
        BeforeValidator(paired, json_schema_input_type=dict[str, str] | list[str] | str),
        AfterValidator(_forwardable),
    ] = Field({}, description="The client's headers that a gateway passes on; or `client's: server's` names.")
    transport: Annotated[Literal["auto", "http", "sse"], AnyCase] = Field(
        "auto", description="`auto` tries Streamable HTTP, and then HTTP+SSE."
    )

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if self.command and self.url:
            raise ValueError("a server has a `command` or a `url`, not both")
        if self.command and self.forward_headers:
            raise ValueError("`forward_headers` needs a `url`: a server with a `command` gets no headers")
        return self

    @property
    def argv(self) -> list[str]:
        return [self.command, *self.args] if self.command else []
