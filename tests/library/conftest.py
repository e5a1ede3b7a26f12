import pytest

from mcp_specproxy import SpecProxy
from tests.library.running import CONFIG


@pytest.fixture
async def proxy(tmp_path):
    async with SpecProxy(config=CONFIG, state_dir=tmp_path) as running:
        yield running
