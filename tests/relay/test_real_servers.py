"""The official SDK's client gets the same answers from real servers, direct and through the proxy."""

import os
import re
import subprocess
import sys
import time

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from tests.support.programs import program
from tests.support.wire import Client as BareClient
from tests.support.wire import eventually, wrap_command

# With no pause between calls there is nothing to save, and the proxy rightly stops guessing.
THINK_S = 0.3

pytestmark = pytest.mark.anyio
ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *identity, *words], text=True).strip()


def commit(folder, name):
    (folder / name).write_text(f"{name}\n")
    git(folder, "add", name)
    git(folder, "commit", "-qm", f"Add {name}")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    git(folder, "init", "-q")
    commit(folder, "résumé.txt")
    return folder


async def same_both_ways(tmp_path, command, mode, script, **callbacks):
    """Runs the script on a direct and a proxied connection, and returns their common transcript."""
    transcripts = [None, None]

    async def run(index, words):
        first, *rest = map(str, words)
        server = StdioServerParameters(command=first, args=rest, env=dict(os.environ))
        async with Client(server, mode=mode, **callbacks) as client:
            transcripts[index] = [client.protocol_version, await client.list_tools(), *await script(client)]

    with anyio.fail_after(150):
        await run(0, command)
        await run(1, wrap_command(tmp_path, command))
    assert transcripts[0] == transcripts[1]
    return transcripts[0]


async def outcome(request):
    try:
        return await request
    except MCPError as error:
        return error.error


@pytest.mark.integration
@ERAS
async def test_the_everything_server(tmp_path, mode):
    async def sample(context, params):
        return types.CreateMessageResult(
            role="assistant", content=types.TextContent(text="sampled"), model="m"
        )

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project", name="project")])

    async def decline(context, params):
        return types.ElicitResult(action="decline")

    async def script(client):
        steps = []

        async def on_progress(progress, total, message):
            steps.append(progress)

        resources = await client.list_resources()
        prompt = types.PromptReference(name="completable-prompt")
        slow = {"duration": 0.3, "steps": 3}
        return [
            resources,
            await client.read_resource(resources.resources[0].uri),
            await client.list_prompts(),
            await client.get_prompt("args-prompt", {"city": "Zürich"}),
            await client.complete(prompt, {"name": "department", "value": "E"}),
            await client.call_tool("echo", {"message": "é漢😀"}),
            await client.call_tool("get-sum", {"a": 0, "b": "wrong"}),
            await client.call_tool("get-tiny-image"),
            await client.call_tool("get-structured-content", {"location": "Chicago"}),
            await client.call_tool("trigger-elicitation-request"),
            await client.call_tool("get-roots-list"),
            await outcome(client.get_prompt("no-such-prompt")),
            await client.call_tool("trigger-long-running-operation", slow, progress_callback=on_progress),
            await client.call_tool("trigger-sampling-request", {"prompt": "hello"}),
            steps[:2],
        ]

    callbacks = {"sampling_callback": sample, "list_roots_callback": roots, "elicitation_callback": decline}
    transcript = await same_both_ways(tmp_path, [program("mcp-server-everything")], mode, script, **callbacks)
    assert "sampled" in transcript[-2].content[0].text
    assert transcript[-1] == [1, 2]


@pytest.mark.integration
@ERAS
async def test_the_filesystem_server(tmp_path, project, mode):
    async def script(client):
        path, answers = str(project / "résumé.txt"), []
        for content in ("one", "two"):
            answers += [
                await client.call_tool("write_file", {"path": path, "content": content}),
                await client.call_tool("list_directory", {"path": str(project)}),
                await client.call_tool("read_text_file", {"path": str(project / "missing")}),
                await client.call_tool("read_text_file", {"path": path}),
            ]
        return answers

    transcript = await same_both_ways(tmp_path, [program("mcp-server-filesystem"), project], mode, script)
    assert transcript[-1].content[0].text == "two"


@pytest.mark.integration
@ERAS
async def test_the_git_server(tmp_path, project, mode):
    async def script(client):
        repository = {"repo_path": str(project)}
        return [
            await client.call_tool("git_status", repository),
            await client.call_tool("git_show", {**repository, "revision": "missing"}),
            await client.call_tool("git_log", repository),
            await client.call_tool("git_show", {**repository, "revision": "HEAD"}),
        ]

    transcript = await same_both_ways(tmp_path, [program("mcp-server-git")], mode, script)
    assert "Add résumé.txt" in transcript[-1].content[0].text


SDK_SERVER = """
from mcp.server import MCPServer
server = MCPServer("notes")
@server.tool(annotations={"readOnlyHint": True})
def read_note(name: str) -> str:
    return name.upper()
server.run()
"""


@pytest.mark.integration
async def test_a_server_of_the_stateless_era_stays_in_it(tmp_path):
    async def script(client):
        return [await client.call_tool("read_note", {"name": name}) for name in "abc"]

    transcript = await same_both_ways(tmp_path, [sys.executable, "-c", SDK_SERVER], "2026-07-28", script)
    assert (transcript[0], transcript[-1].content[0].text) == ("2026-07-28", "C")


def hits(client, tool):
    return len(re.findall(f"{tool}: hit", client.stderr))


@pytest.mark.integration
async def test_new_files_and_commits_earn_hits_and_a_write_through_one_server_reaches_the_other(
    tmp_path, project
):
    def start(name, *command):
        return BareClient(wrap_command(tmp_path, command, name=name, flags=["--verbose"]))

    numbers, repository = iter(range(1000)), {"repo_path": str(project)}
    with (
        start("files", program("mcp-server-filesystem"), project) as files,
        start("git", program("mcp-server-git")) as history,
    ):

        def list_then_read(written=None):
            (folder := project / f"folder{next(numbers)}").mkdir()
            (path := folder / f"note{next(numbers)}.txt").write_text(str(path))
            files.call("list_directory", path=str(folder))
            time.sleep(THINK_S)
            if written:
                history.call("git_status", **repository)
                files.call("write_file", path=str(path), content=written)
                assert folder.name in history.text("git_status", **repository)
            assert files.text("read_text_file", path=str(path)) == (written or str(path))
            return hits(files, "read_text_file") >= 3

        def log_then_show():
            revision = commit(project, name := f"file{next(numbers)}")
            history.call("git_log", **repository, max_count=1)
            time.sleep(THINK_S)
            assert f"Add {name}" in history.text("git_show", **repository, revision=revision)
            return hits(history, "git_show") >= 3

        eventually(list_then_read)
        eventually(log_then_show)
        list_then_read(written="changed in between")
