import pytest

from mcp_specproxy import SpecProxy
from tests.library.running import CONFIG, is_guess, until
from tests.speculator.scripted import ScriptedServer, answer

pytestmark = pytest.mark.anyio


async def test_a_model_chooses_among_a_functions_candidates(tmp_path):
    guessed = []

    async def search():
        return [f"item-{number}" for number in range(8)]

    async def get(item: str):
        guessed.extend([item] * is_guess())

    rule = {"after": "search", "call": "get", "each": "result.result", "take": {"item": "item"}, "limit": 8}
    with ScriptedServer(answer(("get", {"item": "item-5"}))) as model:
        config = CONFIG | {
            "servers": {"shop": {"rules": [rule | {"probability": 0.03}]}},
            "speculator": {"provider": "openai", "base_url": model.url, "model": "m", "timeout": 120},
        }
        async with SpecProxy("shop", config=config, state_dir=tmp_path) as proxy:
            proxy.tool(read_only=True)(get)
            tool = proxy.tool(read_only=True)(search)
            async with proxy.conversation("c1"):
                await tool()
                await until(lambda: "item-5" in guessed)
    assert guessed == ["item-5"]
