"""The manual's examples that need a running proxy."""

import json
import os
import shlex
import time

import pytest
import yaml

from tests.attaching.agent import ATTACH, ATTACHMENT
from tests.conversations.talking import NAME, call
from tests.gateway.running import serving
from tests.manual.pages import example
from tests.remote.hosting import hosted
from tests.remote.peer import connected, text
from tests.sandbox import loop
from tests.support.programs import SPECPROXY, program
from tests.support.repository import git
from tests.support.scripted_server import text as text_result
from tests.support.starting import specproxy
from tests.support.wire import Client, eventually

ORDER = "ORD-424242"


async def whoami(scope, receive, send):
    """An MCP server over HTTP, whose every tool answers with the request's `Authorization`."""
    if scope["type"] != "http":
        return
    request = json.loads((await receive()).get("body") or "{}")
    result = text_result(dict(scope["headers"]).get(b"authorization", b"").decode())
    result |= {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "w"}, "tools": []}
    status = 200 if "id" in request else 202 if request else 405
    await send(
        {"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]}
    )
    reply = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) if status == 200 else ""
    await send({"type": "http.response.body", "body": reply.encode()})


def test_a_remote_server_gets_the_key_from_the_variable(tmp_path):
    with hosted(whoami) as origin:
        config = tmp_path / "config.yaml"
        config.write_text(example("remote server").replace("https://mcp.example.com", origin))
        command = [*SPECPROXY, "wrap", "--name", "docs", "--config", config]
        with Client(command, env={"DOCS_TOKEN": "key"}) as client:
            assert client.text("whoami") == "Bearer key"


@pytest.mark.anyio
async def test_the_gateway_wants_the_tenants_token_and_forwards_the_users(tmp_path):
    with hosted(whoami) as origin:
        config = yaml.safe_load(example("gateway").replace("https://shop.example.com", origin))
        with serving(tmp_path, config, env=os.environ | {"SUPPORT_TOKEN": "tenant"}) as gateway:
            assert gateway.get("/servers/shop/mcp").status_code == 401
            headers = {"Authorization": "Bearer tenant", "X-User-Token": "Bearer user"}
            async with connected(gateway.url("shop"), headers) as peer:
                await peer.open()
                assert text(await peer.call("whoami")) == "Bearer user"


def teach_that_prompts_name_ids(client, is_learned):
    """Ask about one order after another, until a prompt's reply or its guess shows the habit."""
    for number in range(100):
        order = f"ORD-{100000 + 7919 * number}"
        meta = {NAME: f"earlier-{number}"}
        said = call(client, meta, "specproxy_observe", prompt=f"Where is my order {order}?", attach=True)
        time.sleep(0.05)
        if is_learned(order, said):
            return
        call(client, meta, "get", id=order)
    pytest.fail("no prompt led to a guess")


def test_a_prompt_starts_the_call_that_it_names_and_is_not_sent_upstream(server):
    with server.proxied() as client:
        teach_that_prompts_name_ids(client, lambda order, said: server.guesses("get", order))
        client.request("tools/call", **json.loads(example("prompt")))
        server.await_guess(ORDER)
    assert server.calls("specproxy_observe") == []


def test_the_prompt_hooks_call_is_answered_with_attachments(server):
    (group,) = json.loads(example("prompt hook"))["hooks"]["UserPromptSubmit"]
    (hook,) = group["hooks"]
    arguments = json.loads(json.dumps(hook["input"]).replace("${prompt}", f"Where is my order {ORDER}?"))
    with server.proxied(ATTACH, name=hook["server"]) as client:
        teach_that_prompts_name_ids(client, lambda order, said: order in said)
        said = call(client, {NAME: "new"}, hook["tool"], **arguments)
    assert json.loads(ATTACHMENT.search(said)["arguments"]) == {"id": ORDER}


@pytest.mark.parametrize("report", [0, 1])
def test_each_report_discards_an_earlier_guess(server, report):
    with server.proxied() as client:
        server.prefetch(client, "a")
        server.put("a", "changed")
        client.request("tools/call", **json.loads(example("reports").splitlines()[report]))
        assert client.text("get", id="a") == "changed"


def test_the_status_line_is_one_line_of_totals(server):
    with server.proxied() as client:
        server.prefetch(client, "a")
        client.call("get", id="a")
    _, *arguments = shlex.split(json.loads(example("status line"))["statusLine"]["command"])
    (line,) = specproxy(*arguments, "--state-dir", server.folder / "state").stdout.splitlines()
    assert "1" in line and "hit" in line


@pytest.mark.integration
def test_the_client_entry_starts_the_real_git_server(tmp_path, programs_on_path):
    git(tmp_path, "init", "-q")
    launch = json.loads(example("client entry"))["mcpServers"]["git"]
    with Client([launch["command"], *launch["args"]]) as client:
        assert "uvx" in client.text("git_status", repo_path=str(tmp_path))


@pytest.mark.integration
@pytest.mark.parametrize(("title", "route"), [("listed commands", "exec"), ("sandboxed tool", "mcp")])
def test_red_tests_hit_after_an_edit(tmp_path, monkeypatch, title, route):
    monkeypatch.setenv("PATH", os.path.dirname(program("bwrap")), prepend=os.pathsep)
    project = loop.make_project(tmp_path / "project")
    config = yaml.safe_load(example(title))
    if route == "mcp":
        real = loop.shell_server(project, "auto")
        config["servers"]["shell"] |= {name: real[name] for name in ("command", "env", "cwd", "workspace")}
    with loop.proxied(tmp_path, project, route, config) as agent:
        agent.test()
        for number in 2, 3:
            with agent.until(loop.FINISHED):
                agent.edit(number)
            is_green, _ = agent.test()
        assert not is_green
        assert eventually(lambda: agent.outcomes()[2:]) == ["hit"]


def test_the_server_for_commands_has_no_tools(tmp_path):
    launch = json.loads(example("server for commands"))["mcpServers"]["specproxy"]
    with Client([*SPECPROXY, *launch["args"]], cwd=tmp_path) as client:
        assert client.tools == []
