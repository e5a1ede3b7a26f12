"""Claude Code's managed settings from device management: a profile on macOS, the registry on Windows."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

PREFERENCES = Path("/Library/Managed Preferences")
PLIST = "com.anthropic.claudecode.plist"
REGISTRY_KEY = r"SOFTWARE\Policies\ClaudeCode"
REGISTRY_VALUE = "Settings"


def device_policies() -> list[tuple[str, Any]]:
    """Each policy's origin and settings.

    Raises:
        OSError, ValueError: there is one that cannot be read.
    """
    return [*_from_profiles(), *_from_registry()]


def _from_profiles() -> Iterator[tuple[str, Any]]:
    if not PREFERENCES.is_dir():
        return
    import getpass
    import plistlib
    from xml.parsers.expat import ExpatError

    for path in (PREFERENCES / PLIST, PREFERENCES / getpass.getuser() / PLIST):
        try:
            yield str(path), plistlib.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        except (ExpatError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None


def _from_registry() -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    if sys.platform == "win32":
        import winreg

        for name, hive in (("HKCU", winreg.HKEY_CURRENT_USER), ("HKLM", winreg.HKEY_LOCAL_MACHINE)):
            with suppress(FileNotFoundError), winreg.OpenKey(hive, REGISTRY_KEY) as key:
                text = str(winreg.QueryValueEx(key, REGISTRY_VALUE)[0])
                found.append((f"{name}\\{REGISTRY_KEY}", json.loads(text)))
    return found
