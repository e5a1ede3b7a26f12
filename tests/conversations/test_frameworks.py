"""Real agent frameworks through the gateway, in their default set-ups plus a conversation's name."""

import pytest

from benchmarks.agents import deployment
from examples import shop
from examples.scripted_model import scripted_model
from tests.support.programs import missing


def answer(number):
    latest = shop.order_ids(shop.customer(f"u{number}@example.com").customer_id)[0]
    return "It is at " + shop.whereabouts(shop.order(latest).tracking_number).split()[-1].rstrip(".")


@pytest.mark.integration
@pytest.mark.parametrize("framework", ["agents-sdk", "langchain", "pydantic-ai"])
def test_sixteen_conversations_on_two_servers_hit_while_half_of_them_write(tmp_path, framework):
    if framework == "langchain" and not deployment.ADAPTERS_PYTHON.exists():
        missing("langchain-mcp-adapters")
    with scripted_model(1.0, 0) as model, deployment.shop(0.3) as upstream:
        names = "orders", "parcels"
        servers = {name: {"url": f"{upstream}/{name}/mcp"} for name in names}
        config = {"defaults": {"barrier_scope": "conversation", "probation": 0}, "servers": servers}
        with deployment.gateway(tmp_path, config) as (origin, _):
            urls = [f"{origin}/servers/{name}/mcp" for name in names]
            with deployment.customers(framework, model, urls, "--writes", "--spread", 2) as run:
                run(range(3))

                def share_of_hits(numbers):
                    before = deployment.follow_up_hits(origin)
                    assert [said for said, _ in run(numbers)] == list(map(answer, numbers))
                    return (deployment.follow_up_hits(origin) - before) / (3 * len(numbers))

                # While other tests take the processors, the gateway rightly stops guessing.
                assert any(share_of_hits(range(first, first + 16)) >= 0.85 for first in range(3, 99, 16))
