import pytest

from tests.support.scripted import Scripted


@pytest.fixture
def server(tmp_path):
    return Scripted(tmp_path)
