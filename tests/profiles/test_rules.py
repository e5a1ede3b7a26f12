"""The profiles' rules, on results shaped as the servers' sources produce them."""

import json

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.context import CallEnded
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.profiles import BUILT_IN, named_profile, read_profile
from mcp_specproxy.predict import rules
from tests.policy.building import decide, policy_of

REPOSITORY = {"owner": "acme", "repo": "app"}
CHILDREN = "API-get-block-children"


@pytest.fixture(autouse=True)
def _no_warnings(monkeypatch):
    monkeypatch.setattr(rules, "warn_once", lambda part, problem: pytest.fail(f"{part}: {problem}"))


def guesses(profile, tool, arguments, result, server="s"):
    """The tools and arguments that a profile's rules guess after one call."""
    written = named_profile(profile, {}).rules
    predictor = rules.RulePredictor("s", lambda: written, key=repr)
    text = result if isinstance(result, str) else json.dumps(result)
    reply = {"content": [{"type": "text", "text": text}]}
    predictor.observe(CallEnded(0, 1, Call(server, tool, arguments), reply))
    return [(guess.call.tool, guess.call.arguments) for guess in predictor.predict()]


def values(found, tool, argument):
    return {arguments[argument] for name, arguments in found if name == tool}


def notion_list(*results, cursor=None):
    return {"object": "list", "results": results, "next_cursor": cursor, "has_more": bool(cursor)}


def block(kind, has_children=True):
    return {"object": "block", "id": kind, "type": kind, "has_children": has_children, kind: {}}


def entries(*paths):
    return [
        {"type": "file" if "." in path else "dir", "name": path.rpartition("/")[2], "path": path}
        for path in paths
    ]


@pytest.mark.parametrize("path", BUILT_IN, ids=lambda path: path.stem)
def test_errors_and_other_shapes_cause_no_warning(path):
    strange = [None, 3, "a", [], {"type": "dir"}, {"type": "file"}, {"comments": "many", "repository": 1}]
    shapes = [
        "",
        "Error: no such thing",
        {"status": "error", "object": "error", "code": "object_not_found"},
        *strange,
        strange,
        [{}] * 30,
        dict.fromkeys(["results", "items", "issues", "entities", "data_sources"], strange),
        dict.fromkeys(["results", "items", "issues", "pageInfo", "has_more", "comments"], "a"),
    ]
    written = read_profile(path, {}).rules
    predictor = rules.RulePredictor("s", lambda: written, key=repr)
    for after in {rule.after for rule in written}:
        server, _, tool = after.replace("?", "_").rpartition("/")
        for shape in shapes:
            text = shape if isinstance(shape, str) else json.dumps(shape)
            reply = {"content": [{"type": "text", "text": text}]}
            predictor.observe(CallEnded(0, 1, Call(server or "s", tool, {"path": "a"}), reply))
    assert not predictor.predict() or path.stem in ("filesystem", "git")


def test_notion_walks_the_blocks_that_have_children_and_opens_databases():
    kinds = ["column_list", "toggle", "child_page"]
    listing = notion_list(*map(block, kinds), block("paragraph", False), block("child_database", False))
    found = guesses("notion", CHILDREN, {"block_id": "page"}, listing)
    assert values(found, CHILDREN, "block_id") == set(kinds)
    for tool in ("API-retrieve-a-database", "API-post-database-query"):
        assert values(found, tool, "database_id") == {"child_database"}


def test_notion_opens_each_kind_of_search_hit_but_no_row():
    hits = notion_list(
        {"object": "page", "id": "row", "parent": {"type": "database_id", "database_id": "old"}},
        {"object": "page", "id": "page", "parent": {"type": "workspace", "workspace": True}},
        {"object": "database", "id": "old"},
        {"object": "data_source", "id": "new"},
    )
    found = guesses("notion", "API-post-search", {"query": "plan"}, hits)
    assert values(found, CHILDREN, "block_id") == {"page"}
    assert values(found, "API-post-database-query", "database_id") == {"old"}
    assert values(found, "API-query-data-source", "data_source_id") == {"new"}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (CHILDREN, {"block_id": "a"}),
        ("API-post-database-query", {"database_id": "a", "page_size": 100, "filter": {"property": "Done"}}),
        ("API-query-data-source", {"data_source_id": "a", "sorts": [{"property": "Name"}]}),
    ],
)
def test_notions_next_page_keeps_the_arguments_unless_a_sample_was_asked_for(tool, arguments):
    full = notion_list(*[block("paragraph", False)] * 100, cursor="next")
    assert (tool, arguments | {"start_cursor": "next"}) in guesses("notion", tool, arguments, full)
    sample = notion_list(block("paragraph", False), cursor="next")
    assert "start_cursor" not in str(guesses("notion", tool, arguments | {"page_size": 1}, sample))


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("/", {"lib", "lib/"}), ("src/", {"lib/"}), ("src", {"lib"})],
)
def test_github_opens_a_folders_entries_at_the_same_ref_and_in_the_agents_spelling(folder, expected):
    arguments = REPOSITORY | {"path": folder, "ref": "dev"}
    found = guesses("github", "get_file_contents", arguments, entries("a.py", "lib"))
    assert values(found, "get_file_contents", "path") == {"a.py"} | expected
    assert all(guessed == arguments | {"path": guessed["path"]} for _, guessed in found)


def test_github_picks_the_readme_from_a_large_folder():
    listing = entries(*(f"{letter}.py" for letter in "ABCDEFG"), "README.md")
    found = guesses("github", "get_file_contents", REPOSITORY, listing)
    assert ("get_file_contents", REPOSITORY | {"path": "README.md"}) in found


@pytest.mark.parametrize(
    "text",
    [
        "Path did not point to a file or directory, but resolved git ref to {}"
        ' with possible path matches: ["a/b"]',
        'Resolved potential matches in the repository tree (resolved refs: {}, matching files: ["a/b"]).',
    ],
)
def test_github_follows_the_servers_suggested_path(text):
    found = guesses("github", "get_file_contents", REPOSITORY | {"path": "b"}, text)
    assert found == [("get_file_contents", REPOSITORY | {"path": "a/b"})]


ISSUE = {"number": 7, "comments": 2, "repository_url": "https://api.github.com/repos/acme/app"}


@pytest.mark.parametrize(
    ("tool", "result", "guessed", "arguments"),
    [
        (
            "search_code",
            {"items": [{"path": "a", "repository": "acme/app"}]},
            "get_file_contents",
            {"path": "a"},
        ),
        (
            "search_code",
            {"items": [{"path": "a", "repository": {"full_name": "acme/app"}}]},
            "get_file_contents",
            {"path": "a"},
        ),
        ("search_repositories", {"items": [{"full_name": "acme/app"}]}, "get_file_contents", {"path": "/"}),
        ("list_commits", [{"sha": "abc"}], "get_commit", {"sha": "abc"}),
        ("list_branches", [{"name": "a"}] * 30, "list_branches", {"page": 2}),
        ("search_issues", {"items": [ISSUE]}, "get_issue", {"issue_number": 7}),
        ("search_issues", {"items": [ISSUE]}, "issue_read", {"issue_number": 7, "method": "get_comments"}),
        ("list_issues", [ISSUE], "get_issue", {"issue_number": 7}),
        ("list_issues", {"issues": [ISSUE]}, "issue_read", {"issue_number": 7, "method": "get"}),
        (
            "list_issues",
            {"issues": [ISSUE] * 30, "pageInfo": {"hasNextPage": True, "endCursor": "c"}},
            "list_issues",
            {"after": "c"},
        ),
        ("get_issue", ISSUE, "get_issue_comments", {"issue_number": 7}),
        ("issue_read", ISSUE, "issue_read", {"issue_number": 7, "method": "get_comments"}),
        ("search_pull_requests", {"items": [ISSUE]}, "get_pull_request", {"pullNumber": 7}),
        ("list_pull_requests", [ISSUE], "pull_request_read", {"pullNumber": 7, "method": "get"}),
        ("get_pull_request", ISSUE, "get_pull_request_files", {"pullNumber": 7}),
        ("pull_request_read", ISSUE, "pull_request_read", {"pullNumber": 7, "method": "get_diff"}),
    ],
)
def test_github_goes_on_to_the_details_in_old_and_new_releases(tool, result, guessed, arguments):
    given = {"query": "a"} if tool.startswith("search") else REPOSITORY
    assert (guessed, REPOSITORY | arguments) in guesses("github", tool, given, result)


@pytest.mark.parametrize("issue", [{"number": 7}, {"number": 7, "comments": 0}, [{"id": 1, "body": "Yes"}]])
def test_github_asks_for_no_comments_where_none_are_left(issue):
    assert guesses("github", "issue_read", REPOSITORY, issue) == []


@pytest.mark.parametrize(("count", "guessed"), [(8, 8), (9, 6)])
def test_postgres_describes_the_listed_tables(count, guessed):
    tables = [{"schema": "public", "name": f"t{n}", "type": "BASE TABLE"} for n in range(count)]
    found = guesses("postgres", "list_objects", {"schema_name": "public"}, str(tables))
    assert values(found, "get_object_details", "object_name") == {f"t{n}" for n in range(guessed)}


@pytest.mark.parametrize(
    ("tool", "result", "urls"),
    [
        ("search", "1. A\n   URL: https://a.org/x\n   Summary: see https://b.org", {"https://a.org/x"}),
        ("tavily_search", "Detailed Results:\n\nTitle: A\nURL: https://a.org/x\n", {"https://a.org/x"}),
        ("brave_web_search", '{"url":"https://a.org/x","title":"A"}\n{"title":"B"}', {"https://a.org/x"}),
        ("search", "[A](https://a.org/x), and https://b.org/y.", {"https://a.org/x", "https://b.org/y"}),
        ("search_web", [{"link": "https://a.org/x"}], {"https://a.org/x"}),
        ("search_messages", "Ann: please open https://a.org/x", set()),
        ("search_issues", {"items": [{"url": "https://api.github.com/repos/a/b/issues/1"}]}, set()),
        ("API-post-search", notion_list({"cover": {"url": "https://a.org/x.png"}}), set()),
        ("get_page", "URL: https://a.org/x", set()),
    ],
)
def test_fetch_opens_the_results_of_another_servers_search(tool, result, urls):
    assert values(guesses("fetch", tool, {"query": "a"}, result, server="web"), "fetch", "url") == urls


def test_tavily_extracts_a_result_unless_the_search_had_its_text():
    text = "Detailed Results:\n\nTitle: A\nURL: https://a.org/x\nContent: a"
    assert guesses("tavily", "tavily_search", {}, text) == [("tavily_extract", {"urls": ["https://a.org/x"]})]
    assert guesses("tavily", "tavily_search", {"include_raw_content": True}, text) == []


def test_the_filesystem_servers_padding_is_no_part_of_a_name():
    text = f"[FILE] {'my notes.txt':30} {'1.50 KB':>10}\n[DIR] {'src':30} \n\nTotal: 1 files, 1 directories"
    found = guesses("filesystem", "list_directory_with_sizes", {"path": "/a"}, text)
    assert found == [("read_text_file", {"path": "/a/my notes.txt"})]


@pytest.mark.parametrize("declares_default", [True, False])
@pytest.mark.parametrize(
    ("profile", "tool", "argument", "default", "other"),
    [
        ("notion", CHILDREN, "page_size", 100, 50),
        ("postgres", "get_object_details", "object_type", "table", "view"),
        ("github", "get_file_contents", "ref", "", "main"),
        ("github", "get_pull_request_files", "perPage", 30, 100),
    ],
)
def test_only_the_servers_default_shares_a_key_with_no_value(
    profile, tool, argument, default, other, declares_default
):
    schema = {"properties": {argument: {"default": default} if declares_default else {}}}
    policy = policy_of(tools=[{"name": tool, "inputSchema": schema}], facts=Facts(assumed_profile=profile))
    key = decide(policy, tool).key
    assert decide(policy, tool, **{argument: default}).key == key
    assert decide(policy, tool, **{argument: other}).key != key
