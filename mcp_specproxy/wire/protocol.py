"""Names and rules from the MCP specification: methods, error codes, and the kinds of result."""

from collections.abc import Awaitable, Callable

from mcp_specproxy.calls import JsonObject, Reply, as_object
from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.message import Message, RequestId, as_id

META = "io.modelcontextprotocol/"
"""The prefix of the protocol's own keys in `_meta`."""

# A server's cursors may never end.
MAX_PAGES = 100

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
INITIALIZED = "notifications/initialized"
PROGRESS = "notifications/progress"
CANCELLED = "notifications/cancelled"
CLIENT_LEFT = "notifications/specproxy/left"
"""Never leaves a gateway: one of the sessions that share an upstream has closed."""
LOG_LINE = "notifications/message"
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
PARSE_ERROR = -32700
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_HARMLESS = {
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    LISTEN,
    "completion/complete",
    "logging/setLevel",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    INITIALIZED,
    CANCELLED,
    PROGRESS,
    "notifications/tasks/status",
}
CHANGE_NOTICES = {"notifications/resources/updated", "notifications/resources/list_changed"}


def cancellation(request_id: RequestId | None, origin: Origin | None) -> Message:
    """The notice that a request's answer is no longer wanted."""
    return Message.of(method=CANCELLED, params={"requestId": request_id}).sent_by(origin)


def cancelled_id(notice: Message) -> RequestId | None:
    """The id of the request that a cancellation names, if it names one."""
    return as_id(notice.params.get("requestId"))


def is_modern(request: Message) -> bool:
    """Whether a request belongs to the stateless era, in which each names its protocol version."""
    return VERSION_KEY in request.meta


def may_write(message: Message) -> bool:
    """Whether a client's message may change the server: all but replies and known harmless methods."""
    return not message.is_reply and message.method not in _HARMLESS


def is_stray_output(message: Message) -> bool:
    """Whether this is a banner or a log line that a server printed where messages belong."""
    return not isinstance(message.body, dict | list)


def task_of(result: JsonObject) -> JsonObject | None:
    """The task that a result hands out or reports on, in either era's shape."""
    task = result if "taskId" in result else as_object(result.get("task"))
    return task if isinstance(task.get("taskId"), str) else None


def is_answer(result: JsonObject) -> bool:
    """Whether a result is final: not a task handle, a request for input, or a kind that is added later."""
    return result.get("resultType", "complete") == "complete" and ("content" in result or not task_of(result))


def reply_of(message: Message) -> Reply:
    """A JSON-RPC reply in the form that the core takes."""
    result = message.abridged_result
    error = as_object(message.body).get("error")
    if result is None:
        if not isinstance(error, dict):
            error = {"message": error}
        return Reply(None, error, True, message.size, message)
    return Reply(result, None, is_answer(result), message.size, message)


def has_next_page(page: JsonObject) -> bool:
    """Whether a list goes on. Some servers end one with an empty cursor instead of none."""
    return page.get("nextCursor") not in (None, "")


async def read_pages(ask: Callable[[JsonObject], Awaitable[JsonObject | None]]) -> list[JsonObject]:
    """The pages of a list, up to `MAX_PAGES`. `ask` gets a page's parameters, and returns None on failure."""
    pages = [await ask({}) or {}]
    while has_next_page(pages[-1]) and len(pages) < MAX_PAGES:
        pages.append(await ask({"cursor": pages[-1]["nextCursor"]}) or {})
    return pages


def entries_in(pages: list[JsonObject], field: str, identity: str = "name") -> list[JsonObject]:
    """The well-formed entries of a list's pages: objects whose `identity` member is a string."""
    lists = [page[field] for page in pages if isinstance(page.get(field), list)]
    return [
        entry for entries in lists for entry in entries if isinstance(as_object(entry).get(identity), str)
    ]
