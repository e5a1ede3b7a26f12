"""What the check predictor guesses, learns and keeps, and what `estimate` makes of it."""

import json

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.checks.environments import Environments, Inheritance
from mcp_specproxy.checks.prediction.knowledge import Check, CheckKnowledge
from mcp_specproxy.checks.prediction.predictor import CheckPredictor
from mcp_specproxy.checks.prediction.variants import variants
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction
from specproxy_sandbox.capture import Setting
from tests.clients.transcript import TranscriptWriter


class Agent:
    def __init__(self, knowledge=None, learns=True):
        self.knowledge, self.now = knowledge or CheckKnowledge(), 0.0
        self.predictor = CheckPredictor(
            "/p", self.knowledge, ttl=30, exists=lambda path: False, learns=learns
        )

    def act(self, tool, seconds=0.0, **given):
        self.now += 4
        self.predictor.observe(ClientAction(self.now, "PostToolUse", tool, given, None, True, seconds))
        return [" ".join(guess.call.arguments["argv"]) for guess in self.predictor.predict()]

    def edit(self, path="shop.py"):
        return self.act("Edit", file_path=f"/p/{path}", old_string="a", new_string="b")

    def run(self, command, seconds=10.0, status=0):
        call = Call("exec", "exec", {"argv": command.split(), "cwd": "/p", "environment": "e"})
        self.predictor.observe(CallStarted(self.now + 4, 1, call, True))
        self.now += 4 + seconds
        self.predictor.observe(CallEnded(self.now, 1, call, {"structuredContent": {"exit_status": status}}))
        return self.act("Bash", command=command)


def test_it_learns_which_edit_is_the_last():
    agent = Agent()
    for _ in range(60):
        guessed = [agent.edit(path) for path in ("a.py", "b.py", "c.py", "test_c.py")]
        agent.knowledge.settle(["pytest"], 4.0 * ("pytest" in guessed[-1]), 4.0 * sum(map(len, guessed[:-1])))
        assert agent.run("pytest") == []
    assert ["pytest" in guesses for guesses in guessed] == [False, False, False, True]


def test_waste_that_saves_nothing_ends_the_guessing():
    agent = Agent()
    agent.run("pytest")
    assert agent.edit() == ["pytest"]
    agent.knowledge.settle(["pytest"], 0, 300)
    assert agent.edit() == []


def test_what_changes_no_source_is_no_edit():
    agent = Agent()
    agent.run("pytest")
    assert agent.act("Write", file_path="/home/plan.md") == agent.act("Bash", command="git diff | head") == []
    assert agent.act("Bash", command="sed -i s/a/b/ shop.py") == ["pytest"]


def test_a_quick_unknown_command_is_watched_no_more_until_it_proves_slow():
    agent = Agent()
    for _ in range(2):
        assert agent.predictor.watches(["./tool"])
        agent.run("./tool", seconds=0.01)
    assert (agent.predictor.watches(["./tool"]), agent.knowledge.checks) == (False, {})
    agent.act("Bash", seconds=5, command="./tool all")
    assert agent.predictor.watches(["./tool"])


def test_an_unknown_command_that_had_to_be_killed_is_not_learned():
    agent = Agent()
    agent.run("npm run dev", status=124)
    assert agent.edit() == []


def test_with_learning_off_the_command_itself_follows_every_edit_however_little_it_saves():
    agent = Agent(learns=False)
    for _ in range(60):
        agent.run("pytest tests/test_a.py", seconds=0.1)
        assert agent.edit("tests/test_b.py") == ["pytest tests/test_a.py"]


def test_with_learning_off_a_long_series_of_edits_does_not_end_the_guessing():
    agent = Agent(learns=False)
    agent.run("pytest")
    assert all(agent.edit() == ["pytest"] for _ in range(200))


def test_with_learning_off_the_one_guess_is_a_new_command_or_else_the_one_that_saves_most():
    agent = Agent(learns=False)
    agent.run("mypy")
    agent.run("pytest", seconds=0.1)
    assert agent.edit() == ["pytest"]
    agent.run("pytest", seconds=0.1)
    assert agent.edit() == ["mypy"]


@pytest.mark.parametrize("learns", [False, True])
def test_with_learning_off_any_write_is_an_edit(learns):
    agent = Agent(learns=learns)
    agent.run("pytest")
    assert bool(agent.act("save_buffer")) != learns
    agent.run("pytest")
    call = Call("shell", "run", {})
    agent.predictor.observe(CallStarted(agent.now, 2, call, True))
    agent.predictor.observe(CallEnded(agent.now, 2, call, {}))
    assert bool(agent.predictor.predict()) != learns


def test_with_learning_off_a_result_that_expired_is_not_made_again_before_the_next_edit():
    agent = Agent(learns=False)
    agent.run("pytest")
    assert agent.edit() == ["pytest"]
    agent.now += 60
    assert agent.act("Bash", command="ls") == agent.act("Bash", command="ls") == []
    assert agent.edit() == ["pytest"]


def test_what_was_learned_survives_as_json():
    agent = Agent()
    agent.run("make check")
    saved = json.loads(json.dumps(agent.knowledge.as_json()))
    assert Agent(CheckKnowledge(saved)).edit() == ["make check"]


@pytest.mark.parametrize(
    ("known", "edited", "names", "guessed"),
    [
        ("pytest tests/test_a.py -q", "tests/test_b.py", [], "pytest tests/test_b.py -q"),
        ("pytest tests/test_a.py", "src/cart.py", [], "pytest tests/test_cart.py"),
        ("pytest tests/test_a.py", "src/untested.py", [], None),
        ("pytest tests/test_a.py::test_x", "tests/test_b.py", ["test_y"], "pytest tests/test_b.py::test_y"),
        ("pytest -q", "tests/test_b.py", [], "pytest -q tests/test_b.py"),
        ("go test ./a/... -v", "b/c/d.go", [], "go test ./b/c/... -v"),
        (
            "go test -run TestA ./a/",
            "b/d_test.go",
            ["TestCart_A", "TestCart_B"],
            "go test -run TestCart ./b/",
        ),
        ("npx eslint src/a.ts src/b.ts", "src/c.ts", [], "npx eslint src/c.ts"),
        ("rustc --test tests/a.rs", "src/cart.rs", [], None),
        ("python scripts/check.py", "src/c.py", [], None),
    ],
)
def test_new_arguments_come_from_the_edit(known, edited, names, guessed):
    found = variants(
        Check(".", tuple(known.split()), "e", 1), [edited], names, {"tests/test_cart.py", edited}.__contains__
    )
    assert [" ".join(argv) for _, argv in found] == [guessed] * bool(guessed)


def test_a_recipe_has_no_value_that_may_be_a_secret(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", own := {"HOME": "/root", "INHERITED": "hunter2hunter2", "GONE": "1"})
    harmless = {
        "CI": "true",
        "VIRTUAL_ENV": str(tmp_path),
        "PATH": f"{tmp_path}:/nowhere",
        "INHERITED": own["INHERITED"],
    }
    environments = Environments(())
    inheritance = Inheritance({"HOME": "/root", **harmless}, Setting(merged=False))
    recipe = environments.recipe(inheritance, "/")
    assert "hunter2" not in json.dumps(recipe)
    assert environments.rebuild(recipe) == environments.add(inheritance)

    for name, value in {
        "LICENCE": "abc123",
        "DB_PASSWORD": "1",
        "SEED": "/x9Kq/2b",
        "DB_PATH": "pg://u:p@h",
    }.items():
        recipe = environments.recipe(Inheritance(inheritance.env | {name: value}, Setting()), "/")
        assert (recipe["set"][name], environments.rebuild(recipe)) == (None, None)


def progress(writer, use, after_s, elapsed):
    data = {"type": "bash_progress", "elapsedTimeSeconds": elapsed}
    writer.row("progress", after_s, data=data, parentToolUseID=use)


@pytest.mark.parametrize("folder", ["/work/shop", "C:\\work\\shop"])
def test_the_estimate_leaves_out_waits_for_a_person_and_ends_with_the_command(user, folder):
    writer = TranscriptWriter()
    for _ in range(6):
        writer.call("Edit", {"file_path": f"{folder}/a.go"}, tool_s=0.1)
        use = writer.use("Bash", {"command": "mise run lint && mise run test 2>&1 | tail -5"}, after_s=4)
        progress(writer, use, 26, 3)
        writer.result(use, "ok", 17)
        writer.call("Bash", {"command": "git status"}, tool_s=900)
    writer.rows = [row | {"cwd": folder} for row in writer.rows]
    path = writer.save(user.root / "session.jsonl")

    report = user.report("estimate", path)
    assert report["checks"]["waited_s"] == report["checks"]["perfect_s"] == 120
    assert report["checks"]["saved_s"] == pytest.approx(80, abs=1)
    assert report["built_in"]["Bash"]["waited_s"] < 135
    assert user.specproxy("estimate", path).stdout.endswith("--scope project --checks\n")


def test_the_estimate_says_when_it_is_not_worth_it(user):
    writer = TranscriptWriter()
    for number in range(6):
        writer.call("Edit", {"file_path": "/a.py"})
        writer.call("Bash", {"command": f"pytest -k new{number}"}, tool_s=10)
    path = writer.save(user.root / "session.jsonl")
    checks = user.report("estimate", path)["checks"]
    assert checks["saved_s"] < 0 < checks["wasted_s"]
    assert user.specproxy("estimate", path).stdout.endswith("It is not worth it.\n")
