"""The official suite passes through the gateway whatever the same upstream passes directly."""

import pytest

from tests.gateway.conformance import lost, scenarios
from tests.gateway.running import serving
from tests.remote.hosting import everything


@pytest.mark.integration
def test_the_gateway_loses_no_scenario_of_server_everything(tmp_path):
    with (
        everything("streamableHttp") as url,
        serving(tmp_path, {"servers": {"real": {"url": url}}}) as gateway,
    ):
        direct, proxied = scenarios(url), scenarios(gateway.url("real"))
    assert sum(not failures for failures in direct.values()) >= 10
    assert lost(direct, proxied) == {}
    assert proxied["dns-rebinding-protection"] == []
