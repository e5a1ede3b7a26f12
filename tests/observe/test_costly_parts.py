"""The sandbox, the model predictor and resent calls each show up in spans and statistics."""

import pytest
from pytest import approx

from tests.observe.collector import over_http
from tests.observe.commands import as_json, output
from tests.sandbox.loop import FINISHED, make_project, script_loop
from tests.speculator.scripted import ScriptedServer, answer
from tests.support.scripted import Scripted
from tests.support.wire import eventually


@pytest.mark.integration
def test_a_fork_and_its_promotion_link_to_their_speculation(tmp_path, monkeypatch):
    project, script = make_project(tmp_path / "project"), "sleep 0.1; cat shop.py | tee copy.txt"
    with over_http() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
        with script_loop(tmp_path, project, "mcp", "worktree") as agent:
            agent.edit(1)
            agent.shell(script)
            with agent.until(FINISHED):
                agent.edit(2)
            agent.shell(script)
            call = eventually(lambda: collector.named("tools/call run (hit)"))[0]
    (speculation,), (promotion,) = call.links, collector.named("sandbox promotion")
    fork = next(span for span in collector.named("sandbox fork") if span.links == [speculation])
    assert (promotion.parent, promotion.links) == (call.id, [speculation])
    assert fork.started < fork.ended < call.started <= promotion.started < promotion.ended <= call.ended
    (line,) = [line for line in output(agent.state.parent, "log").splitlines() if " promoted " in line]
    assert " hit " in line
    assert line.endswith(": promoted copy.txt")


def test_a_models_tokens_and_cost_are_the_same_in_statistics_and_metrics(tmp_path):
    server = Scripted(tmp_path, seconds=0.05)
    with ScriptedServer(answer(("get", {"id": "a"}))) as model, over_http() as collector:
        prices = {"input_price": 1, "output_price": 1}
        config = {"speculator": {"provider": "openai", "base_url": model.url, "model": "m", **prices}}
        with server.proxied(config=config, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as client:
            client.call("specproxy_observe", event="UserPromptSubmit", prompt="Look at item a")
            eventually(lambda: collector.named("chat m"))
    stats = as_json(tmp_path, "stats")
    assert stats["model_requests"] == len(collector.named("chat m"))
    conventions = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
    }
    assert collector.named("chat m")[0].about.items() >= conventions.items()
    assert stats["tokens"] == collector.total("specproxy.tokens") > 0
    assert stats["money"] == approx(collector.total("specproxy.model_cost"), abs=1e-6) != 0


def test_a_call_that_is_sent_again_after_a_rate_limit_counts_as_an_extra_call(tmp_path):
    server = Scripted(tmp_path, rate_limit=[2, 1])
    with server.proxied() as client:
        server.prefetch(client, "a")
        for item in "bcd":
            assert client.text("get", id=item) == "first"
    stats = as_json(tmp_path, "stats")
    assert stats["losses"]["rate_limit"] > 0
    assert (
        stats["unused"]
        == len(server.received("tools/call")) - stats["calls"]
        == len(as_json(tmp_path, "log"))
    )
