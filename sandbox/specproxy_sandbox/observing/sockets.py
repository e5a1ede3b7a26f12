"""What each use of a socket means for a run. It may talk to itself, and find that nobody else is there."""

import os
import sys
from _socket import AF_INET, AF_INET6, inet_ntop
from collections.abc import Callable
from contextlib import suppress

from specproxy_sandbox.observing.files import Files
from specproxy_sandbox.observing.harmless import NAME_SERVICE_FILES, is_name_service
from specproxy_sandbox.observing.lookup import Lookup
from specproxy_sandbox.view import Unservable

AF_UNIX = 1

# Unspecified, which ends a connection; and netlink, over which the C library asks for the interfaces.
_LOCAL_FAMILIES = (0, 16)
_TCP_LISTEN = "0A"
_FIRST_UNPRIVILEGED_PORT = 1024


def listeners() -> set[str]:
    """The ports, as `port N`, and the abstract sockets, as `@NAME`, that are taken on this machine."""
    taken: set[str] = set()
    for table in ("tcp", "tcp6", "udp", "udp6", "unix"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}", errors="replace") as rows:
            for row in (line.rstrip("\n").split(maxsplit=7) for line in list(rows)[1:]):
                if table == "unix":
                    taken.update(name.rstrip("@") for name in row[7:] if name.startswith("@"))
                elif table.startswith("udp") or row[3] == _TCP_LISTEN:
                    taken.add(f"port {int(row[1].rpartition(':')[2], 16)}")
    return taken


class Sockets:
    """Records one run's use of sockets. An address is the `sockaddr` that the run has passed."""

    def __init__(self, lookup: Lookup, files: Files, record: Callable[..., None]) -> None:
        self._lookup = lookup
        self._files = files
        self._record = record
        self._view = lookup.view
        self._shares_network = lookup.view.network or not lookup.view.namespaces
        self._own: set[str] = set()

    def named(self, address: bytes) -> None:
        """The kernel has told the run the address of one of its own sockets."""
        name = _name(address)[1]
        if name.startswith(("port ", "@")):
            self._own.add(name)

    def bind(self, pid: int, address: bytes) -> None:
        host, name = _name(address)
        if host == "file":
            self._files.make(pid, _absolute(pid, name))
        elif name in ("", "port 0") or name in self._own:
            return
        elif self._shares_network and name.startswith("port "):
            raise Unservable(f"the run listens on {name}, which a real command may need")
        elif self._shares_network:
            raise Unservable(f"the run listens on the socket {name}, which a real command may need")
        elif not _is_local(host) or (name.startswith("port ") and int(name[5:]) < _FIRST_UNPRIVILEGED_PORT):
            raise Unservable(f"the run listens on {host} {name}, which the sandbox lacks")
        elif not self._is_free(name):
            raise Unservable(f"{name} is in use, and the run listens on it", "stale")
        else:
            self._own.add(name)

    def connect(self, pid: int, address: bytes) -> None:
        host, name = _name(address)
        if host == "file":
            found = self._files.look(pid, _absolute(pid, name), True)
            if found and found.status and is_name_service(found.real):
                for path in NAME_SERVICE_FILES:
                    self._files.read(pid, path, True)
            if not found or not found.status or not found.counts or self._lookup.is_made(found.seen):
                return
            if found.kind == "fork" or self._view.namespaces:
                raise Unservable(f"the run connects to {found.real}, which the sandbox hides")
            self._reach(found.real)
        elif not _is_local(host):
            self._reach(f"{host} {name}")
        elif name not in ("", "port 0") and name not in self._own and not self._is_free(name):
            self._reach(f"{host} {name}".strip())

    def _is_free(self, name: str) -> bool:
        if name in listeners():
            return False
        self._record("free", name)
        return True

    def _reach(self, service: str) -> None:
        if not self._view.network:
            raise Unservable(f"the run connects to {service}; set `network: true` if guesses may")
        self._record("service", service)


def _name(address: bytes) -> tuple[str, str]:
    """A host and `port N`; or `file` and a path; or no host and `@NAME`. Both are empty for no address."""
    family = int.from_bytes(address[:2], sys.byteorder)
    if family == AF_UNIX and address[2:3] > b"\0":
        return "file", os.fsdecode(address[2:].partition(b"\0")[0])
    if family == AF_UNIX:
        return "", address[2:].replace(b"\0", b"@").decode(errors="replace").rstrip("@")
    if family in _LOCAL_FAMILIES:
        return "", ""
    if family not in (AF_INET, AF_INET6):
        raise Unservable(f"the run uses a socket of the address family {family}")
    host = inet_ntop(family, address[4:8] if family == AF_INET else address[8:24])
    return host.removeprefix("::ffff:"), f"port {int.from_bytes(address[2:4], 'big')}"


def _is_local(host: str) -> bool:
    return host in ("", "0.0.0.0", "::", "::1") or host.startswith("127.")


def _absolute(pid: int, path: str) -> str:
    return os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
