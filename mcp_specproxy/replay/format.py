"""The trace format, and reading it: JSON Lines, plain or gzipped, with one session a line."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.errors import UserError

# A session is held in memory whole, at several times this size.
MAX_SESSION_CHARACTERS = 256 * 2**20
GZIP_MAGIC = b"\x1f\x8b"

Seconds: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class UserEvent(_Value):
    """A prompt from the user."""

    type: Literal["user"] = "user"
    text: str
    think_s: Seconds | None = None
    """The time since the event before ended, in which the user read and typed."""


class AssistantEvent(_Value):
    """Text from the model. A live proxy does not see it in time, so nothing is predicted from it."""

    type: Literal["assistant"] = "assistant"


class CallEvent(_Value):
    """A `tools/call`, with its result and timings."""

    type: Literal["call"] = "call"
    tool: str
    arguments: JsonObject = {}
    result: JsonObject | None = None
    """None after a protocol error or a cancellation."""
    turn: int | None = None
    """Neighbouring calls with the same turn were issued together."""
    think_s: Seconds | None = None
    """The time since the event before ended."""
    tool_s: Seconds | None = None
    server: str | None = None
    """Set where a session used several servers."""


class ActionEvent(_Value):
    """Something the client did outside MCP, such as its own edit or shell command."""

    type: Literal["action"] = "action"
    tool: str
    input: Any = None
    output: Any = None
    writes: bool = True
    think_s: Seconds | None = None
    tool_s: Seconds | None = None


Event: TypeAlias = UserEvent | AssistantEvent | CallEvent | ActionEvent


class Session(_Value):
    """One recorded session, which is one line of a trace."""

    id: str = ""
    task: str | None = None
    """Sessions with the same task are runs of the same work."""
    sees_agent: bool = False
    """Every tool that the agent used is among the events, so no pause hides an action."""
    events: list[Annotated[Event, Field(discriminator="type")]]


def read_sessions(path: Path) -> Iterator[Session]:
    """Yield a trace's sessions, reading one line at a time.

    Raises:
        UserError: the file cannot be read, or a line is not a session.
    """
    try:
        with path.open("rb") as file:
            opener = gzip.open if file.read(2) == GZIP_MAGIC else open
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(iter(lambda: lines.readline(MAX_SESSION_CHARACTERS), ""), 1):
                if line.strip():
                    yield _session(line, f"{path}, line {number}")
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise UserError(f"cannot read the trace {path}: {error}") from None


def _session(line: str, place: str) -> Session:
    if len(line) >= MAX_SESSION_CHARACTERS:
        raise UserError(f"{place}: a session may have at most {MAX_SESSION_CHARACTERS:,} characters")
    try:
        return Session.model_validate(json.loads(line))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "session"
        raise UserError(f"{place}: {where}: {problem['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place}: not JSON ({error}); a trace has one session a line") from None


def read_tools(path: Path) -> list[JsonObject]:
    """The tools of a saved `tools/list` result.

    Raises:
        UserError: the file cannot be read, or is no such result.
    """
    try:
        listed = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read the tool list {path}: {error}") from None
    tools = listed.get("tools") if isinstance(listed, dict) else listed
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools
    ):
        raise UserError(f'{path}: expected a tools/list result, such as {{"tools": [{{"name": "search"}}]}}')
    return tools
