"""Tells whether a run under bubblewrap tried to reach something that only the host's network has."""

import json
import os

from specproxy_sandbox.errors import RunRefused

_FAILED_ATTEMPTS = {"Ip:": "OutNoRoutes", "Tcp:": "AttemptFails", "Udp:": "NoPorts"}
_TABLE_BYTES = 1 << 16


class NetworkWatch:
    """Counts failed attempts to connect in a run's private network, from the kernel's statistics."""

    def __init__(self) -> None:
        self._info, info = os.pipe()
        block, self._go = os.pipe()
        self.child_ends = (info, block)
        self.options = ["--info-fd", str(info), "--block-fd", str(block)]
        self._tables: list[int] = []

    def attach(self) -> None:
        """Open the statistics of the run's network. Bubblewrap holds the command back until this returns.

        Call it once bubblewrap has `child_ends`. An open table keeps its network alive, so the counters can
        be read after the last process has gone.
        """
        with open(self._info, "rb") as info, open(self._go, "wb"):
            text = b""
            for line in info:
                text += line
                if text.endswith(b"}\n"):
                    break
            if not text:
                raise RunRefused("bubblewrap did not start")
            folder = f"/proc/{json.loads(text)['child-pid']}/net"
            tables = [f"{folder}/snmp", *filter(os.path.exists, [f"{folder}/snmp6"])]
            self._tables = [os.open(table, os.O_RDONLY) for table in tables]

    def failed_attempts(self) -> int:
        text = "".join(os.pread(table, _TABLE_BYTES, 0).decode() for table in self._tables)
        rows = [line.split() for line in text.splitlines()]
        total = sum(int(row[1]) for row in rows if row[0] in ("Ip6OutNoRoutes", "Udp6NoPorts"))
        for protocol, counter in _FAILED_ATTEMPTS.items():
            names, values = (row for row in rows if row[0] == protocol)
            total += int(values[names.index(counter)])
        return total

    def close(self) -> None:
        while self._tables:
            os.close(self._tables.pop())
