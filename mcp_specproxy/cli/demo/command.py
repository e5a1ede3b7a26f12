"""`specproxy demo`, with its figures and timelines."""

import argparse
import itertools
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import anyio
from rich.console import Console
from rich.text import Text

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.cli.demo.runs import Comparison, DemoRun, Pace, compare
from mcp_specproxy.cli.flags import add_json
from mcp_specproxy.errors import UserError
from mcp_specproxy.store.database import FILE_NAME
from mcp_specproxy.store.entries import HIT, Entry

LABEL_WIDTH = 11
MAX_WIDTH = 120
# Each is a character, its stand-in where the terminal has only ASCII, a style and a meaning.
MARKS = {
    "think": ("·", ".", "dim", "the model thinks"),
    "wait": ("█", "#", "red", "it waits for a tool"),
    "hit": ("▲", "^", "bold green", "hit"),
    "used": ("━", "=", "green", "ran ahead"),
    "unused": ("╌", "-", "yellow", "ran ahead, unused"),
}


def figures(comparison: Comparison) -> JsonObject:
    """The demo's results, as `--json` prints them."""
    direct = comparison.direct
    proxied = comparison.proxied
    calls = [entry for entry in comparison.entries if entry.kind == "call"]
    speculations = [entry for entry in comparison.entries if entry.kind == "speculation"]
    return {
        "direct_s": round(direct.seconds, 3),
        "proxied_s": round(proxied.seconds, 3),
        "saved_s": round(direct.seconds - proxied.seconds, 3),
        "speedup": round(direct.seconds / proxied.seconds, 3),
        "same_answers": comparison.same_answers,
        "calls": len(calls),
        "eligible": sum(call.eligible for call in calls),
        "hits": sum(call.outcome == HIT for call in calls),
        "launched": len(speculations),
        "unused": sum(entry.outcome != HIT for entry in speculations),
        "extra_upstream_calls": proxied.upstream_calls - direct.upstream_calls,
        "hidden_s": round(sum(call.hidden_s for call in calls), 3),
        "wasted_s": round(sum(entry.wasted_s for entry in speculations), 3),
        "last_task_speedup": round(direct.last_task().seconds / proxied.last_task().seconds, 3),
    }


def draw(console: Console, comparison: Comparison) -> None:
    """Print the timelines of both runs, and the results."""
    direct = comparison.direct
    proxied = comparison.proxied
    shown = figures(comparison)
    _timelines(console, "The whole run", direct, proxied, comparison.entries)
    _timelines(console, "Its last task", direct.last_task(), proxied.last_task(), comparison.entries)
    legend = (Text.assemble(_mark(console, mark), f" {MARKS[mark][3]}") for mark in MARKS)
    console.print(Text("   ").join(legend), end="\n\n", soft_wrap=True)
    lines = {
        "Saved": f"{shown['saved_s']:.1f} s of {direct.seconds:.1f} s: {shown['speedup']:.2f}x as fast, "
        f"and {shown['last_task_speedup']:.2f}x on the last task",
        "Hits": f"{shown['hits']} of {shown['eligible']} reads were answered ahead",
        "Waste": f"{shown['unused']} unused calls, {shown['wasted_s']:.1f} s of server time; "
        f"the server's log has {shown['extra_upstream_calls']} extra calls",
        "Answers": f"all {len(direct.steps)} are the same as direct" if shown["same_answers"] else "DIFFER",
    }
    for label, line in lines.items():
        console.print(Text.assemble((label.ljust(LABEL_WIDTH), "bold"), line), soft_wrap=True)


def _timelines(
    console: Console, title: str, direct: DemoRun, proxied: DemoRun, entries: Sequence[Entry]
) -> None:
    lanes = _Lanes(console, max(direct.seconds, proxied.seconds))
    calls = [entry for entry in entries if entry.kind == "call"]
    speculations = [entry for entry in entries if entry.kind == "speculation"]
    hits = [("hit", call.ended, call.ended) for call in calls if call.outcome == HIT]
    used = [("used", entry.started, entry.ended) for entry in speculations if entry.outcome == HIT]
    unused = [("unused", entry.started, entry.ended) for entry in speculations if entry.outcome != HIT]
    console.print(title, style="bold")
    lanes.draw("direct", direct, _agent_marks(direct), f" {direct.seconds:.1f} s")
    lanes.draw("specproxy", proxied, [*_agent_marks(proxied), *hits], f" {proxied.seconds:.1f} s")
    lanes.draw("  ahead", proxied, used)
    lanes.draw("  unused", proxied, unused)
    console.print()


def _mark(console: Console, mark: str) -> tuple[str, str]:
    character, plain, style, _ = MARKS[mark]
    return plain if console.options.ascii_only else character, style


def _agent_marks(run: DemoRun) -> list[tuple[str, float, float]]:
    waits = [("wait", step.started, step.ended) for step in run.steps]
    return [("think", run.started, run.steps[-1].ended), *waits]


class _Lanes:
    """Draws rows of marks on one time scale."""

    def __init__(self, console: Console, seconds: float) -> None:
        self._console = console
        self._cells = max(10, min(console.width, MAX_WIDTH) - LABEL_WIDTH - len(" 000.0 s"))
        self._cells_per_s = self._cells / seconds

    def draw(
        self, label: str, run: DemoRun, marks: Iterable[tuple[str, float, float]], tail: str = ""
    ) -> None:
        cells: dict[int, str] = {}
        for mark, *times in marks:
            first, last = (round((at - run.started) * self._cells_per_s) for at in times)
            if mark == "hit":
                first = last - 1
            cells |= dict.fromkeys(range(max(0, first), min(last, self._cells)), mark)
        row = [
            _mark(self._console, cells[n]) if n in cells else " " for n in range(max(cells, default=0) + 1)
        ]
        self._console.print(Text.assemble(label.ljust(LABEL_WIDTH), *row, (tail, "bold")), soft_wrap=True)


def configure_demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tasks", type=int, default=7, metavar="N", help="default: 7")
    parser.add_argument("--think-s", type=float, default=0.3, help="the pause before each call; default: 0.3")
    parser.add_argument("--tool-s", type=float, default=0.3, help="the server's time per call; default: 0.3")
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="keep the state, for stats, log and report; default: drop it",
    )
    add_json(parser)


def run_demo(options: argparse.Namespace) -> int:
    pace = Pace(options.tasks, options.think_s, options.tool_s)
    if pace.tasks < 1 or not all(0 <= seconds < math.inf for seconds in (pace.think_s, pace.tool_s)):
        raise UserError("--tasks must be at least 1, and --think-s and --tool-s at least 0")
    if options.state_dir and options.state_dir.exists() and not options.state_dir.is_dir():
        raise UserError(f"--state-dir: {options.state_dir} is not a folder")
    known = options.state_dir and (options.state_dir / FILE_NAME).exists()
    start = "with what it has learned" if known else "knowing nothing"
    console = Console(highlight=False, markup=False, quiet=options.json)
    steps = itertools.count(1)
    console.print(
        f"A scripted agent traces {pace.tasks} bugs through a tracker, direct and through specproxy.\n"
        f"It thinks for {pace.think_s:g} s before each call, and the server takes {pace.tool_s:g} s."
        f"\nEvery bug is a new one, and the proxy starts {start}.\n",
        soft_wrap=True,
    )
    with console.status("starting") as status:

        def on_step() -> None:
            status.update(f"{next(steps)} calls made")

        comparison = anyio.run(compare, pace, options.state_dir, on_step)
    if options.json:
        print(json.dumps(figures(comparison), indent=2))
    else:
        draw(console, comparison)
    return 0 if comparison.same_answers else 1
