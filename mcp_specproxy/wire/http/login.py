"""OAuth logins as they are stored on disk, and their access tokens.

The SDK keeps each issuer's tokens and registrations in a folder of that issuer's own. Beside them, one small
record for each server holds its current access token, so that a relay can start without importing the SDK.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import weakref
from dataclasses import asdict, dataclass, field
from pathlib import Path

import anyio

from mcp_specproxy.errors import warn_once

FOLDER = "logins"

# The SDK's own limit on a token request is 30 s.
REFRESH_S = 60.0
# After a failed refresh, calls fail at once for this long instead of each waiting for another try.
RETRY_S = 15.0
# Timers stop while a laptop sleeps, and tokens go on expiring.
MAX_SLEEP_S = 30.0


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def record_path(state: Path, name: str | None, url: str) -> Path:
    """Where a login is stored. That depends on the URL, so no token follows a name to another address."""
    return state / FOLDER / f"{_digest((name or '').casefold(), url)}.json"


def issuer_folder(record: Path, issuer: str) -> Path:
    return record.with_name(_digest(issuer))


@dataclass(frozen=True, slots=True)
class LoginRecord:
    """One login as it is stored: its tokens, and what is needed to refresh them."""

    name: str
    url: str
    issuer: str
    access_token: str = field(repr=False)
    expires_at: float | None
    refresh_at: float | None
    """None where the token cannot be refreshed, or its end is unknown."""
    client_id: str | None = None
    """Of a client that was registered by hand."""
    client_secret: str | None = field(default=None, repr=False)

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @classmethod
    def read(cls, path: Path) -> "LoginRecord | None":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    @classmethod
    def all(cls, state: Path) -> "list[LoginRecord]":
        records = map(cls.read, (state / FOLDER).glob("*.json"))
        return [record for record in records if record]

    def write(self, path: Path) -> None:
        """Write the record atomically, for the owner alone to read."""
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(asdict(self), file)
        os.replace(file.name, path)


_logins: weakref.WeakValueDictionary[Path, "StoredLogin"] = weakref.WeakValueDictionary()


def stored_login(state: Path, name: str | None, url: str) -> "StoredLogin":
    """A server's login. Its sessions share one object, so that they refresh it once."""
    path = record_path(state, name, url)
    shown = "URL" if "?" in url or "@" in url else url
    command = shlex.join(["specproxy", "login", name or "NAME", "--url", shown])
    return _logins.setdefault(path, StoredLogin(path, f"sign in by running `{command}`"))


class StoredLogin:
    """Gives a stored login's access token, and refreshes it before it expires."""

    def __init__(self, path: Path, advice: str) -> None:
        self.advice = advice
        self._path = path
        self._lock = anyio.Lock()
        self._retry_at = 0.0

    async def token(self, rejected: str | None = None) -> str | None:
        """The current token. It is read anew, so that signing in or out reaches a running proxy."""
        record = LoginRecord.read(self._path)
        if record and (record.has_expired or record.access_token == rejected):
            record = await self._refresh(record)
        return record.access_token if record else None

    async def keep_fresh(self) -> None:
        """Refresh before the token expires, so that no call has to wait for it."""
        while True:
            record = LoginRecord.read(self._path)
            due = max(record.refresh_at, self._retry_at) if record and record.refresh_at else float("inf")
            if record and due <= time.time():
                await self._refresh(record)
            else:
                await anyio.sleep(min(due - time.time(), MAX_SLEEP_S))

    async def _refresh(self, old: LoginRecord) -> LoginRecord | None:
        async with self._lock:
            if LoginRecord.read(self._path) == old and time.time() >= self._retry_at:
                # In a process of its own, the SDK neither stalls the relay nor stays in its memory.
                command = [sys.executable, "-P", "-m", "mcp_specproxy.wire.http.oauth", str(self._path)]
                # An issuer may accept a refresh token only once, so its answer must be stored.
                with anyio.move_on_after(REFRESH_S, shield=True):
                    done = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
                    if done.returncode:
                        warn_once(f"login {old.name}", f"{done.stderr.decode().strip()}; {self.advice}")
                if LoginRecord.read(self._path) == old:
                    self._retry_at = time.time() + RETRY_S
            return LoginRecord.read(self._path)
