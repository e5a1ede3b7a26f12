"""What can be checked here of Windows: imports, paths and the registry, against stand-ins."""

import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.claude_code.device_policy import REGISTRY_KEY, device_policies

# Libraries choose by the real platform, so they are loaded first. Then our modules are loaded again.
IMPORT_WITHOUT_UNIX = """
import _socket, importlib, os, pkgutil, select, signal, socket, sys

PACKAGES = ("mcp_specproxy", "specproxy_canonicalizers", "specproxy_sandbox")

def import_all():
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith(("__main__", "migrations.env")):
                importlib.import_module(module.name)

import_all()
for name in [name for name in sys.modules if name.startswith(PACKAGES)]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys("fcntl grp posix pty pwd resource syslog termios tty".split()))
sys.modules["ctypes"].CDLL = None
for module, names in [
    (os, "uname fork getuid geteuid getpgrp killpg setsid"),
    (os, "O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC O_PATH WNOHANG"),
    (signal, "SIGHUP SIGQUIT SIGKILL SIGPIPE SIGUSR1 SIGUSR2 SIGCHLD SIGSTOP SIGCONT SIGTSTP SIGTRAP SIGURG"),
    (select, "poll epoll PIPE_BUF"),
    (socket, "AF_UNIX"),
    (_socket, "AF_UNIX"),
]:
    for name in names.split():
        vars(module).pop(name, None)
import_all()
"""


@pytest.mark.integration
def test_every_module_imports_without_what_only_unix_has():
    done = subprocess.run([sys.executable, "-c", IMPORT_WITHOUT_UNIX], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_claude_desktops_packaged_build_has_its_own_config(tmp_path, monkeypatch):
    environ = {"HOME": str(tmp_path), "APPDATA": str(tmp_path / "Roaming"), "LOCALAPPDATA": str(tmp_path)}
    packaged = tmp_path / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming"

    def folder():
        with monkeypatch.context() as patched:
            patched.setattr(sys, "platform", "win32")
            return Target("claude-desktop", "user", Path(), environ).server_lists[0].path.parents[1]

    assert folder() == tmp_path / "Roaming"
    packaged.mkdir(parents=True)
    assert folder() == packaged
    for place in (tmp_path / "Roaming", packaged):
        (place / "Claude").mkdir(parents=True)
        (place / "Claude/claude_desktop_config.json").touch()
        assert folder() == place


def test_managed_settings_are_read_from_the_registry(monkeypatch):
    def open_key(hive, key):
        if (hive, key) != ("machine", REGISTRY_KEY):
            raise FileNotFoundError
        return nullcontext({"Settings": json.dumps({"deniedMcpServers": []})})

    registry = SimpleNamespace(
        HKEY_CURRENT_USER="user",
        HKEY_LOCAL_MACHINE="machine",
        OpenKey=open_key,
        QueryValueEx=lambda key, name: (key[name], 1),
    )
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, "winreg", registry)
        patched.setattr(sys, "platform", "win32")
        found = device_policies()
    assert found == [(f"HKLM\\{REGISTRY_KEY}", {"deniedMcpServers": []})]
