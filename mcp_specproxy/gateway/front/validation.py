"""What a POST must look like before anything of it goes upstream."""

import codecs
import json
import re
from decimal import Decimal

from mcp_specproxy.config.gateway import LimitSettings
from mcp_specproxy.gateway.front.http import JSON, HttpError, HttpRequest
from mcp_specproxy.gateway.front.limits import check_nesting
from mcp_specproxy.wire.http.endpoint import EVENT_STREAM, one_line
from mcp_specproxy.wire.http.headers import VERSION_HEADER, Mirror, decode
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message
from mcp_specproxy.wire.protocol import (
    CAPABILITIES_KEY,
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    INVALID_PARAMS,
    PARSE_ERROR,
    VERSION_KEY,
    is_modern,
)

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,4})?")
_OLDER_METHODS = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")


async def read_body(request: HttpRequest, limits: LimitSettings) -> Message:
    """A JSON-RPC message, or a batch of them. Raises `HttpError` for anything else."""
    # A browser sends other types across origins without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HttpError(415, f"Content-Type must be {JSON}")
    if not (request.accepts(JSON) or request.accepts(EVENT_STREAM)):
        raise HttpError(406, f"Accept must name {JSON} and {EVENT_STREAM}")
    raw = (await request.body(limits.body)).removeprefix(codecs.BOM_UTF8)
    check_nesting(raw, limits.nesting)
    body = Message.parse(raw)
    if body.body is None:
        raise HttpError(400, "the body is not JSON", code=PARSE_ERROR)
    if isinstance(body.body, list) and len(body.body) > limits.in_flight:
        raise HttpError(413, f"the batch is over the limit of {limits.in_flight} requests in flight")
    parts = body.split()
    is_whole = not isinstance(body.body, list) or 0 < len(parts) == len(body.body)
    if not (is_whole and all(map(_is_json_rpc, parts))):
        raise HttpError(400, "the body is not a JSON-RPC message")
    return Message(one_line(raw.strip()), body.body)


def _is_json_rpc(message: Message) -> bool:
    if message.method is not None:
        return message.id is not None or "id" not in message.body
    return message.is_reply and ("result" in message.body or "error" in message.body)


def is_stateless(request: HttpRequest, body: Message) -> bool:
    return is_modern(body) or request.headers.get(VERSION_HEADER, "") > HANDSHAKE_VERSIONS[-1]


def check_version(request: HttpRequest) -> None:
    if request.headers.get(VERSION_HEADER, HANDSHAKE_VERSIONS[-1]) not in HANDSHAKE_VERSIONS:
        raise HttpError(400, f"in a session, MCP-Protocol-Version is one of {', '.join(HANDSHAKE_VERSIONS)}")


def check_stateless(body: Message) -> None:
    """Refuse a request that does not fit the stateless era.

    A stdio server keeps to the era of its first request, so one stray request could spoil it for all.
    """
    for key in VERSION_KEY, CAPABILITIES_KEY:
        if body.meta.get(key) is None:
            raise HttpError(400, f"params._meta needs {key}", code=INVALID_PARAMS, request_id=body.id)
    if body.method in _OLDER_METHODS:
        text = f"this protocol version has no {body.method}"
        raise HttpError(404, text, code=METHOD_NOT_FOUND, request_id=body.id)


def check_mirrored(request: HttpRequest, body: Message, mirror: Mirror) -> None:
    """Refuse a request whose headers disagree with its body. A load balancer may have acted on them."""
    expected = mirror.values(body)
    for name in (*expected, *mirror.marked(body)):
        given = request.headers.get(name)
        if not _agrees(given, expected.get(name)):
            text = f"the header {name} {'is missing' if given is None else 'does not match the body'}"
            raise HttpError(400, text, code=HEADER_MISMATCH, request_id=body.id)


def _agrees(header: str | None, value: str | float | None) -> bool:
    if header is None or value is None:
        return header is value
    text = decode(header) if header.isascii() else None
    if isinstance(value, str):
        return text == value
    if isinstance(value, bool):
        return text == json.dumps(value)
    # A number agrees by its value, so `42.0` stands for 42.
    return text is not None and _NUMBER.fullmatch(text) is not None and Decimal(text) == Decimal(str(value))
