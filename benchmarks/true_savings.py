"""Holds `net_saved_s` to the truth: each workload is played with and without the proxy, on the wall clock.

    python -m benchmarks.true_savings [--only WORD] [--clone click path/to/a/clone]...

The proxy starts knowing nothing. `--clone` adds a session of the real Claude Code on that project, as in
`coding_sessions.py`. It exits with status 1 if a claim is off by more than 15% of the measured difference.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from benchmarks import coding_sessions
from benchmarks.library_time import shop_tools
from benchmarks.tasks import contenders
from benchmarks.tasks.playing import Player
from benchmarks.tasks.search_fetch import SearchFetch
from benchmarks.tasks.trial import NEW
from examples.scripted_model import prompt, scripted_model
from mcp_specproxy import SpecProxy
from mcp_specproxy.library.langchain import Speculation
from mcp_specproxy.reports.summary import real_total
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.ledger import Selection
from tests.attaching.agent import attachments
from tests.clients.claude_code import User
from tests.support.scripted import Scripted
from tests.support.wire import Client, wrap_command

TOLERANCE = 0.15
TASKS = 40
# What attachments save is judged by the 8% that are withheld, so it takes longer to show.
ATTACHING_TASKS = 120
THINK_S = 0.6


def think(seed):
    time.sleep(THINK_S * Random(seed).lognormvariate(0, 0.3))


def search_and_fetch(folder, is_proxied):
    """The real mcp-server-fetch, with tools as slow as the model."""
    workload = SearchFetch()
    trials = [trial for trial in workload.trials(3) if trial.phase == NEW and trial.ratio == 1]
    trials[0].turns = [turn for trial in trials for turn in trial.turns]
    player = Player(trials[0], contenders.OURS if is_proxied else contenders.DIRECT, folder / "player", None)
    try:
        player.connect()
        player.play()
    finally:
        player.close()
        workload.close()
    return player.seconds, player.folder / "state"


def list_and_get(folder, is_proxied, *, chances, attach=False, **server):
    """An agent that lists some items, and opens each with its chance unless it has come attached."""
    command = Scripted(folder, **server).command
    if is_proxied:
        command = wrap_command(folder, command, {"servers": {"s": {"attach": attach}}})
    draw = Random(0)
    with Client(command) as client:
        started = time.perf_counter()
        for task in range(ATTACHING_TASKS if attach else TASKS):
            items = [f"ORD-{draw.randrange(10**6)}" for _ in chances]
            think(task)
            attached = attachments(client.call("list", ids=items))
            for item, chance in zip(items, chances, strict=True):
                if draw.random() < chance and item not in attached:
                    think(item)
                    attached |= attachments(client.call("get", id=item))
        return time.perf_counter() - started, folder / "state"


def support_agent(folder, is_proxied, *, attach=False):
    """A LangChain agent with a scripted model. Every other customer's turns have three calls."""

    async def play(url):
        model = ChatOpenAI(model="m", base_url=url, api_key="-")
        async with SpecProxy(config={"defaults": {"attach": attach}}, state_dir=folder) as proxy:
            middleware = [Speculation(proxy, read_only="*")] if is_proxied else []
            agent = create_agent(model, shop_tools(0.3, []), middleware=middleware)
            started = time.perf_counter()
            for number in range(ATTACHING_TASKS if attach else TASKS):
                await agent.ainvoke({"messages": prompt(number, all_orders=number % 2 == 1)})
            return time.perf_counter() - started

    with scripted_model(THINK_S, 0) as url:
        return asyncio.run(play(url)), folder


def coding(name, clone, folder, is_proxied):
    project = coding_sessions.PROJECTS[name]
    commits = coding_sessions.small_commits(clone, project, 10)
    user = User(folder)
    waited_s, processor_s, _ = coding_sessions.play(
        user, clone, commits, project, "auto" if is_proxied else None
    )
    print(
        f"Processor time {'with' if is_proxied else 'without'} the proxy: {processor_s:.0f} s",
        file=sys.stderr,
    )
    return waited_s, user.state


WORKLOADS = {
    "MCP: search, then the real fetch server": search_and_fetch,
    "MCP: times that vary": partial(list_and_get, chances=(0.9, 0.5, 0.2), seconds=0.4, spread=0.6),
    "MCP: calls that share one processor": partial(list_and_get, chances=(0.9, 0.5, 0.2), cpu_seconds=0.3),
    "Library: LangChain": support_agent,
    "Attachments: MCP": partial(list_and_get, chances=(0.9, 0.2), attach=True, seconds=0.1),
    "Attachments: LangChain": partial(support_agent, attach=True),
}


def compare(name, workload):
    """Print the workload's row, and return whether the claim holds."""
    with tempfile.TemporaryDirectory() as top:
        for way in "direct", "proxied":
            Path(top, way).mkdir()
        without, _ = workload(Path(top, "direct"), False)
        with_it, state = workload(Path(top, "proxied"), True)
        with opened_store(state) as database:
            claimed = real_total(database, Selection())
    measured = without - with_it
    error = (claimed.net_saved_s - measured) / abs(measured)
    figures = (f"{s:.1f}" for s in (without, with_it, measured, claimed.net_saved_s, claimed.unsure_s))
    print(f"| {name} | {' | '.join(figures)} | {error:+.0%} |", flush=True)
    return abs(error) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="the workloads with this in their names")
    parser.add_argument("--clone", nargs=2, action="append", default=[], metavar=("PROJECT", "FOLDER"))
    options = parser.parse_args()
    workloads = WORKLOADS | {f"Checks: {name}": partial(coding, name, Path(at)) for name, at in options.clone}
    print("| Seconds | Without | With | Measured | `net_saved_s` | `unsure_s` | Error |")
    print("|---|---|---|---|---|---|---|")
    held = [compare(name, workload) for name, workload in workloads.items() if options.only in name]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
