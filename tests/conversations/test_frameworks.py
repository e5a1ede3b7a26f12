"""Real agent frameworks through the gateway, in their default set-ups plus a conversation's name."""

import os
from contextlib import ExitStack
from unittest import mock

import pytest

from benchmarks.agents import deployment
from examples import shop
from examples.scripted_model import scripted_model
from tests.support.programs import missing

# While other tests take the processors, the gateway would rightly judge by its timings that it is overloaded,
# that the server is slow or serial, and that pauses are long. Those rules have their own tests, and are off.
NEVER_OVERLOADED = """
from mcp_specproxy.engine.load import Load
from mcp_specproxy.engine.timings import Contention
from mcp_specproxy.gateway.pacing import Pacer
Pacer.note_lag = lambda self, seconds: None
Load.saw = lambda self, now, slowdown: None
Contention.serial = lambda self, now: False
"""
DEFAULTS = {"barrier_scope": "conversation", "probation": 0, "sees_agent": True}


def answer(number):
    latest = shop.order_ids(shop.customer(f"u{number}@example.com").customer_id)[0]
    return "It is at " + shop.whereabouts(shop.order(latest).tracking_number).split()[-1].rstrip(".")


@pytest.mark.integration
@pytest.mark.parametrize("framework", ["agents-sdk", "langchain", "pydantic-ai"])
def test_sixteen_conversations_on_two_servers_hit_while_half_of_them_write(tmp_path, framework):
    if framework == "langchain" and not deployment.ADAPTERS_PYTHON.exists():
        missing("langchain-mcp-adapters")
    (tmp_path / "sitecustomize.py").write_text(NEVER_OVERLOADED)
    with ExitStack() as stack:
        model = stack.enter_context(scripted_model(1.0, 0))
        upstream = stack.enter_context(deployment.shop(0.3))
        names = "orders", "parcels"
        servers = {name: {"url": f"{upstream}/{name}/mcp"} for name in names}
        with mock.patch.dict(os.environ, PYTHONPATH=str(tmp_path)):
            origin, _ = stack.enter_context(
                deployment.gateway(tmp_path, {"defaults": DEFAULTS, "servers": servers})
            )
        urls = [f"{origin}/servers/{name}/mcp" for name in names]
        run = stack.enter_context(deployment.customers(framework, model, urls, "--writes", "--spread", 2))
        run(range(3))
        hits_before = deployment.follow_up_hits(origin)

        numbers = range(3, 19)
        assert [said for said, _ in run(numbers)] == list(map(answer, numbers))

        assert deployment.follow_up_hits(origin) - hits_before >= 0.85 * 3 * len(numbers)
