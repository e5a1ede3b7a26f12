from tests.clients.conftest import user  # noqa: F401
