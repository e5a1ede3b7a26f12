"""Calls with one key get one answer from the real filesystem and git servers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_specproxy.calls import Call
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.wire.process import program_for
from tests.policy.building import policy_of
from tests.support.programs import program
from tests.support.repository import git, make_repository
from tests.support.wire import Client

# Some of these lead back to where they began, and some only seem to.
DETOURS = ["./", ".//", "src/../", "src/empty/../../", "link/../", "link/../../", "gone/../", "README.md/../"]


class Server:
    def __init__(self, client, command, root):
        self._client, self._root, self.answers, self.spellings = client, root, {}, set()
        facts = Facts(program=program_for(command, {}, str(root)))
        self._policy = policy_of(tools=client.tools, facts=facts)

    def check(self, tool, arguments):
        arguments = {
            k: v.replace("ROOT", str(self._root)) if isinstance(v, str) else v for k, v in arguments.items()
        }
        key = self._policy.decide(Call("s", tool, arguments)).key
        result = self._client.call(tool, **arguments)
        # Errors repeat the spelling, and are never served.
        answer = "error" if result.get("isError") else result
        assert self.answers.setdefault(key, answer) == answer
        self.spellings.add(repr((tool, arguments)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = make_repository(tmp_path_factory.mktemp("keys") / "repository")
    (root / "link").symlink_to("src/empty")
    (root / "src" / "README.md").write_text("another\n")
    git(root, "clone", ".", "build")
    return root


def paths(*targets):
    detours = st.lists(st.sampled_from(DETOURS), max_size=2).map("".join)
    parts = (
        st.sampled_from(["", "ROOT/"]),
        detours,
        st.sampled_from(targets),
        st.sampled_from(["", "/", "/."]),
    )
    return st.tuples(*parts).map("".join)


def calls(tool, required, **optional):
    options = {name: st.sampled_from(values) for name, values in optional.items()}
    return st.tuples(st.just(tool), st.fixed_dictionaries(required, optional=options))


FOLDER, REPOSITORY = {"path": paths(".", "src", "link")}, {"repo_path": paths(".", "build")}
FILESYSTEM_CALLS = st.one_of(
    calls("read_text_file", {"path": paths("README.md", "src/app.py")}, head=[1, 1.0]),
    calls("list_directory", FOLDER),
    calls("list_directory_with_sizes", FOLDER, sortBy=["name", "size"]),
    calls("directory_tree", {"path": paths("src", "link")}, excludePatterns=[[], ["app.py"]]),
    calls("search_files", {"path": paths("src", "link"), "pattern": st.just("*.py")}, excludePatterns=[[]]),
    calls(
        "read_multiple_files", {"paths": st.lists(st.sampled_from(["README.md", "./README.md"]), min_size=1)}
    ),
)
GIT_CALLS = st.one_of(
    calls("git_status", REPOSITORY),
    calls("git_log", REPOSITORY, max_count=[10, 10.0, 1], start_timestamp=[None]),
    calls("git_diff", {**REPOSITORY, "target": st.just("HEAD~1")}, context_lines=[3, 3.0, 0]),
)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "strategy"), [("filesystem", FILESYSTEM_CALLS), ("git", GIT_CALLS)], ids=["filesystem", "git"]
)
def test_calls_with_one_key_get_the_same_answer(root, name, strategy):
    command = [program(f"mcp-server-{name}"), *([str(root)] if name == "filesystem" else [])]
    with Client(command, cwd=root) as client:
        server = Server(client, command, root)

        @settings(max_examples=100)
        @given(strategy)
        def check(call):
            server.check(*call)

        check()
    assert len(server.spellings) - len(server.answers) > 30, (
        "too few spellings shared a key to prove anything"
    )
