"""The top level of the config."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt, PrivateAttr

from mcp_specproxy.config.gateway import GatewaySettings, TenantSettings
from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY, HintSettings, SpeculatorSettings
from mcp_specproxy.config.sandbox import ExecConfig
from mcp_specproxy.config.servers import Behaviour, Budget, ServerSettings, Text
from mcp_specproxy.config.values import Bytes, OneOrMany, Seconds, Section
from mcp_specproxy.errors import UserError


def _telemetry_variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(r"(?ai)OTEL_\w+", name):
            raise ValueError(
                f"{name!r} is not a variable of OpenTelemetry, such as OTEL_EXPORTER_OTLP_ENDPOINT"
            )
        if "\0" in value:
            raise ValueError(f"{name} has a null character")
    return {name.upper(): value for name, value in variables.items()}


class StatisticsSettings(Section):
    """What the store keeps of calls."""

    keep: Seconds = Field(30 * 86400, gt=0, description="Older entries are deleted.")
    max_entries: PositiveInt = Field(100_000, description="Past this number, the oldest are deleted.")
    arguments: bool | None = Field(
        None,
        description="With true, the ledger and learned patterns keep arguments' values, without secrets. "
        "With false, the ledger does not even keep the words of shell commands.",
    )

    @property
    def keeps_values(self) -> bool:
        return self.arguments is True

    @property
    def names_commands(self) -> bool:
        return self.arguments is not False


class ConversationSettings(Section):
    """When conversations end. The limits are for one tenant in one process; the least recent go first."""

    idle_timeout: Seconds = Field(300, gt=0, description="After this long with no call or prompt.")
    max: PositiveInt = Field(1000, description="Conversations, counted once for each server that they use.")
    memory: Bytes = Field(128 * 2**20, description="Bytes of results, in their histories and speculations.")
    max_upstreams: PositiveInt = Field(
        100, description="Processes and connections that a gateway keeps for them between their sessions."
    )


class Config(Section):
    """specproxy's config."""

    defaults: Behaviour = Field(default_factory=Behaviour, description="Settings for every server.")
    servers: dict[str, ServerSettings] = Field({}, description="By the name that `--name` gives.")
    budget: Budget = Field(default_factory=Budget, description="For all servers together.")
    conversations: ConversationSettings = Field(
        default_factory=ConversationSettings, description="When conversations end."
    )
    speculator: Annotated[tuple[SpeculatorSettings, ...], OneOrMany] = Field(
        (), description="Models that guess calls. All are asked at once."
    )
    hints: HintSettings = Field(default_factory=HintSettings, description="For inference engines.")
    statistics: StatisticsSettings = Field(default_factory=StatisticsSettings, description="What is kept.")
    telemetry: Annotated[dict[str, Text], AfterValidator(_telemetry_variables)] = Field(
        {}, repr=False, description="`OTEL_*` variables for the proxy alone. Those of its environment win."
    )
    exec: ExecConfig = Field(default_factory=ExecConfig, description="Shell commands that run ahead.")
    store: str | None = Field(None, repr=False, description="A PostgreSQL URL. Default: SQLite.")
    gateway: GatewaySettings = Field(default_factory=GatewaySettings, description="For `specproxy serve`.")
    tenants: dict[str, TenantSettings] = Field({}, description="Who may use the gateway, by name.")

    _unset: dict[tuple[str, ...], str] = PrivateAttr(default_factory=dict)

    def server(self, name: str) -> ServerSettings:
        """One server's settings, with `defaults` filled in. An unknown name gets the defaults alone.

        Raises:
            UserError: they use a variable that is not set.
        """
        spelled = self.spelling(name)
        self.require("servers", spelled)
        return self.servers.get(spelled, ServerSettings()).over(self.defaults)

    def apply_telemetry(self) -> None:
        """Add `telemetry` to this process's environment, which is where OpenTelemetry's SDK looks.

        Many clients pass no such variable on to a server that they start.

        Raises:
            UserError: it uses a variable that is not set.
        """
        self.require("telemetry")
        for name, value in self.telemetry.items():
            os.environ.setdefault(name, value)

    def money_for_models(self, server_budget: Budget) -> float:
        """The most that models may cost in a day, for a server with this budget."""
        limits = (self.budget.money_per_day, server_budget.money_per_day)
        return min((limit for limit in limits if limit is not None), default=DEFAULT_MONEY_PER_DAY)

    def spelling(self, name: str) -> str:
        """A server's name as the config writes it, which may differ in letter case."""
        alike = (known for known in self.servers if known.casefold() == name.casefold())
        return name if name in self.servers else next(alike, name)

    def require(self, *section: str) -> None:
        """Check that a section's variables are set, before it is used.

        Loading does not check them all, because one file serves many programs.

        Raises:
            UserError: that section uses a variable that is not set.
        """
        for place, problem in self._unset.items():
            if place[: len(section)] == section:
                raise UserError(problem)


def json_schema() -> dict[str, Any]:
    """The config's JSON Schema, for editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_loosen(Config.model_json_schema())}


def _loosen(schema: Any) -> Any:
    """Widen a schema to the shorthands: a list as its one item, and a variable for any value."""
    if isinstance(schema, list):
        return [_loosen(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    loose = {key: part if key == "default" else _loosen(part) for key, part in schema.items()}
    about = {key: loose[key] for key in ("description", "default") if key in loose}
    if loose.get("type") == "array" and "items" in loose:
        return {"anyOf": [loose, loose["items"]], **about}
    if loose.get("type") in ("number", "integer", "boolean") or isinstance(loose.get("enum"), list):
        return {"anyOf": [loose, {"type": "string", "pattern": r"\$\{"}], **about}
    return loose
