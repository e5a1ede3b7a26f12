"""The gateway's memory while conversations come and go.

    python -m benchmarks.churn [--conversations 100000]

Each conversation has a name and a user of its own, lists a topic, and reads the note that was guessed.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import anyio
import psutil

from benchmarks.agents import deployment
from mcp_specproxy.wire.http.transport import open_remote
from mcp_specproxy.wire.message import Message
from tests.gateway.running import guessing_notes


async def converse(url, numbers, last):
    """Conversations one after another, a hundred on each session."""
    while True:
        async with open_remote(url, {}) as transport:

            async def ask(method, **params):
                transport.send(Message.of(id=1, method=method, params=params))
                return (await transport.receive()).result

            await ask("initialize", protocolVersion="2025-11-25", capabilities={})
            for number in itertools.islice(numbers, 100):
                if number > last:
                    return
                meta = {"specproxy/conversation": f"c{number}", "user_id": f"u{number}"}
                listed = await ask("tools/call", name="list", arguments={"topic": f"t{number}"}, _meta=meta)
                name = json.loads(listed["content"][0]["text"])["first"]
                await ask("tools/call", name="read", arguments={"name": name}, _meta=meta)


async def main(options):
    with tempfile.TemporaryDirectory() as name:
        config = {"servers": {"notes": guessing_notes(Path(name), stateless=True)}}
        with deployment.gateway(Path(name), config) as (origin, process):
            print("| Conversations | Open | Memory | Hits | Seconds |\n|---|---|---|---|---|")
            started = time.monotonic()
            done = 0
            for share in 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1:
                numbers = itertools.count(done + 1)
                done = int(share * options.conversations)
                async with anyio.create_task_group() as tasks:
                    for _ in range(options.at_once):
                        tasks.start_soon(converse, f"{origin}/servers/notes/mcp", numbers, done)
                memory = psutil.Process(process.pid).memory_info().rss / 1e6
                kept = deployment.total(origin, "conversations")
                hits = deployment.total(origin, "calls_total", outcome="hit")
                took = time.monotonic() - started
                print(f"| {done:,} | {kept:,.0f} | {memory:.0f} MB | {hits:,.0f} | {took:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--at-once", type=int, default=4)
    anyio.run(main, parser.parse_args())
