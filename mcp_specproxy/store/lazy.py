"""A handle on the database that imports and opens nothing until it is used."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlalchemy as sa


class Store:
    """The database, opened on first use because SQLAlchemy is slow to import."""

    def __init__(self, state: Path, url: str | None = None) -> None:
        self._state = state
        self._url = url
        self._database: sa.Engine | None = None
        self._lock = threading.Lock()
        self.keeps_connections = True
        """False once it has been closed. A proxy that starts again sets it."""

    def open(self) -> "sa.Engine":
        """The open database. Blocks; if it raises, the next call tries again."""
        import sqlalchemy as sa

        from mcp_specproxy.store.database import open_store

        with self._lock:
            if self._database is None:
                self._database = open_store(self._state, self._url)
                sa.event.listen(self._database, "checkin", self._on_checkin)
            return self._database

    def close(self) -> None:
        """Close its connections. One that a thread still uses is closed when that is done with it."""
        self.keeps_connections = False
        if self._database:
            self._database.dispose()

    def _on_checkin(self, _: object, entry: "sa.pool.ConnectionPoolEntry") -> None:
        if not self.keeps_connections:
            entry.close()
