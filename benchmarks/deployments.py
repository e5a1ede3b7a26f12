"""Task time in the usual deployments of an agent service, direct and through the gateway.

    python -m benchmarks.deployments

Real frameworks play a support agent against a scripted model. Each deployment has a new gateway, which learns
from its first tasks; those are not counted. Direct and proxied rounds alternate.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

from benchmarks.agents import deployment
from examples.scripted_model import scripted_model

ONE = ["shop"]
TWO = ["orders", "parcels"]
SCOPED = {"barrier_scope": "conversation"}
TICKETS = {"tools": {"create_ticket": {"invalidates": []}}}
DEPLOYMENTS = {
    "A session for each call, which calls before it lists": ("langchain", ONE, {}, []),
    "The same, `stateless`": ("langchain", ONE, {"stateless": True}, []),
    "The same, with nothing run ahead": ("langchain", ONE, {"trust_annotations": False}, []),
    "Many users on one session": ("agents-sdk", ONE, {}, ["--one-session"]),
    "Half the tasks write": ("pydantic-ai", ONE, {}, ["--writes"]),
    "The same, `barrier_scope: conversation`": ("pydantic-ai", ONE, SCOPED, ["--writes"]),
    "The same, `invalidates`": ("pydantic-ai", ONE, TICKETS, ["--writes"]),
    "Two servers": ("pydantic-ai", TWO, {}, []),
    "A list before each turn": ("agents-sdk", ONE, {}, []),
}


def measure(options, model, shop, framework, names, settings, flags):
    config = {"servers": {name: {"url": f"{shop}/{name}/mcp", **settings} for name in names}}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origin, _ = stack.enter_context(deployment.gateway(folder, config))
        direct, proxied = (
            stack.enter_context(deployment.customers(framework, model, urls, *flags))
            for urls in ([f"{base}/{name}/mcp" for name in names] for base in (shop, f"{origin}/servers"))
        )
        direct([0]), proxied(range(16))
        before = deployment.follow_up_hits(origin)
        times = {direct: [], proxied: []}
        for first in range(16, 16 + options.tasks, 32):
            results = {run: run(range(first, first + 32)) for run in times}
            assert [answer for answer, _ in results[direct]] == [answer for answer, _ in results[proxied]]
            for run in times:
                times[run] += [seconds for _, seconds in results[run]]
        hits = (deployment.follow_up_hits(origin) - before) / (3 * len(times[proxied]))
        unused = deployment.total(origin, "tool_unused_speculations_total") / (16 + len(times[proxied]))
    spans = [f"{median(seconds):.2f}, {quantiles(seconds, n=20)[-1]:.2f}" for seconds in times.values()]
    return [f"{hits:.0%}", *spans, f"{median(times[direct]) / median(times[proxied]):.2f}", f"{unused:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=32)
    parser.add_argument("--think", type=float, default=1.0, help="the model's seconds for each turn")
    parser.add_argument("--tool", type=float, default=0.5, help="a tool's median seconds")
    parser.add_argument("--only", default="", help="words of the deployments' names")
    options = parser.parse_args()
    print("| Deployment | Framework | Hits | Direct p50, p95 | Proxied p50, p95 | Speed-up | Unused a task |")
    print("|---" * 7 + "|")
    with scripted_model(options.think, 0) as model, deployment.shop(options.tool) as shop:
        for name, setup in DEPLOYMENTS.items():
            if options.only in name:
                print(
                    "|", " | ".join([name, setup[0], *measure(options, model, shop, *setup)]), "|", flush=True
                )


if __name__ == "__main__":
    main()
