"""Many users at once: no result, value or credential of one may reach another."""

import json
import re
from random import Random

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benchmarks.agents.deployment import total
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.predict.patterns.export import impersonal
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from tests.conversations.talking import NAME, ask, session
from tests.gateway.running import eventually, serving
from tests.remote.hosting import hosted

pytestmark = pytest.mark.anyio
NEXT = {"find": "email", "orders": "customer_id", "order": "order_id", "parcel": "parcel_id"}
USERS = [f"zq{letter}x" for letter in "abcdefgh"]


def owners(anything):
    return set(re.findall(r"zq[a-h]x", json.dumps(anything)))


def shop(seen):
    """Every value that it hands out names the user whose token or `_meta` came with the call."""

    async def handle(request):
        message = await request.json()
        params, token = message.get("params", {}), request.headers.get("authorization")
        seen.append({"message": message, "headers": dict(request.headers)})
        if message["method"] in ("initialize", "server/discover"):
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        elif message["method"] == "tools/list":
            schemas = {
                tool: {"properties": {name: {"type": "string"}}, "required": [name]}
                for tool, name in NEXT.items()
            }
            result = {"tools": [{"name": tool, "inputSchema": schema} for tool, schema in schemas.items()]}
        elif message["method"] == "tools/call":
            (user,) = owners([token, params.get("_meta")])
            await anyio.sleep(0.03)
            following = [*NEXT.values(), "place"][list(NEXT).index(params["name"]) + 1]
            result = {
                "content": [{"type": "text", "text": json.dumps({following: f"{following[0]}-{user}-1"})}]
            }
        else:
            return Response(status_code=202)
        reply = JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})
        if token:
            reply.set_cookie("user", token.split()[-1])
        return reply

    return Starlette(routes=[Route("/", handle, methods=["POST"])])


@pytest.mark.parametrize(("stateless", "modern"), [(False, False), (True, False), (False, True)])
async def test_nothing_crosses_between_users_however_they_connect(tmp_path, stateless, modern):
    seen = []

    async def user_at_work(gateway, shared, user, chance):
        by_token = USERS.index(user) % 2
        headers, meta = ({"X-Token": f"Bearer secret-of-{user}"}, {}) if by_token else ({}, {"user_id": user})
        for _ in range(4):
            # Each user comes back with the same values, and all choose among the same few names.
            name, value = chance.choice(["c1", "c2", None]), f"{user}@example.com"
            for tool, parameter in NEXT.items():
                await anyio.sleep(chance.uniform(0.1, 0.2))
                server = "b" if tool == "parcel" else "a"
                if by_token or chance.random() < 0.3:
                    async with session(gateway, name, server=server, headers=headers, modern=modern) as peer:
                        answer = await ask(peer, tool, meta, **{parameter: value})
                else:
                    own = meta | ({NAME: name} if name else {})
                    async with shared[server][1]:
                        answer = await ask(shared[server][0], tool, own, **{parameter: value})
                assert owners(answer) == {user}
                (value,) = json.loads(answer).values()

    with hosted(shop(seen)) as origin:
        settings = {"url": origin, "forward_headers": {"X-Token": "Authorization"}, "stateless": stateless}
        settings |= {"tools": {"*": "full"}, "eagerness": "eager", "min_duration": 0, "sees_agent": True}
        with serving(tmp_path, {"servers": {"a": settings, "b": settings}}) as gateway:
            async with session(gateway, server="a") as a, session(gateway, server="b") as b:
                shared = {"a": (a, anyio.Lock()), "b": (b, anyio.Lock())}
                async with anyio.create_task_group() as tasks:
                    for user in USERS:
                        tasks.start_soon(user_at_work, gateway, shared, user, Random(user))
            assert total(gateway.origin, "tool_calls_total", outcome="hit") > 0
    assert [request for request in seen if len(owners(request)) > 1] == []
    assert not [request for request in seen if "x-token" in request["headers"]]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "gateway-state").rglob("*") if path.is_file())
    assert b"secret-of" not in stored + "".join(gateway.lines).encode()


def test_a_learned_value_is_guessed_for_its_own_user_until_many_give_it():
    knowledge = Knowledge(keeps_values=True)

    def offered(user):
        return {literal.text for literal in knowledge.literals_for("values", user)} - {None}

    for user in "aabcd":
        knowledge.note("values", "open", (), True, user)
        knowledge.note("values", f"mail of {user}", (), True, user)
        assert ("open" in offered("stranger")) == (user == "d")
    rows = knowledge.merged_into(("literals", "values"), {})
    knowledge = Knowledge({("literals", "values"): json.loads(json.dumps(rows))})
    assert (offered("a"), offered("b"), offered("")) == ({"open", "mail of a"}, {"open"}, {"open"})
    assert [row[1:] for row in impersonal(("literals", "values"), rows).values()] == [("open", [])]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": "x", "forward_headers": "X-User"}, "needs a `url`"),
        ({"forward_headers": ["Mcp-Session-Id"]}, "belongs to the transport"),
        ({"forward_headers": {"X-User": "a b"}}, "not the name of a header"),
    ],
)
def test_headers_that_cannot_be_forwarded_are_refused_with_the_reason(settings, words):
    with pytest.raises(ValueError, match=words):
        ServerSettings(**settings)


async def test_a_forwarded_baggage_header_is_the_guesss_too_but_for_the_members_that_trace(tmp_path):
    seen = []
    guess = {"after": "find", "call": "orders", "take": {"customer_id": "result.customer_id"}}
    settings = {"forward_headers": ["Baggage"], "tools": {"*": "full"}, "min_duration": 0, "sees_agent": True}

    def orders():
        sent = [one for one in seen if one["message"].get("params", {}).get("name") == "orders"]
        return [one["headers"]["baggage"] for one in sent]

    async def ask_with(baggage, tool, **arguments):
        async with session(gateway, "c", headers={"Baggage": baggage}) as peer:
            await ask(peer, tool, {"user_id": "zqax"}, **arguments)

    with hosted(shop(seen)) as origin:
        settings |= {"url": origin, "rules": [guess | {"probability": 1}]}
        with serving(tmp_path, {"servers": {"s": settings}}) as gateway:
            await ask_with("role=staff,sentry-trace_id=1", "find", email="a")
            await eventually(lambda: "role=staff" in orders())
            await ask_with("role=guest,sentry-trace_id=2", "orders", customer_id="c-zqax-1")
            await ask_with("sentry-trace_id=3, role=staff", "orders", customer_id="c-zqax-1")
    assert orders() == ["role=staff", "role=guest,sentry-trace_id=2"]
