"""The settings, flags and variables that keep Claude Code from running hooks."""

from collections.abc import Mapping, Sequence
from typing import Literal

from mcp_specproxy.calls import as_list
from mcp_specproxy.clients.claude_code.settings import Layer, managed, turning_on

Owner = Literal["user", "plugin", "administrator"]
"""Whose a hook is. A project's counts as the user's, and a plugin's as the administrator's who enables it."""

# `--bare` and `--safe-mode` set these for the client's servers too.
_MODES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")


def why_hooks_are_off(owner: Owner, layers: Sequence[Layer], environ: Mapping[str, str]) -> str | None:
    """Why the client runs none of this owner's hooks, or None if it runs them."""
    policy = managed(layers)
    if owner == "administrator":
        return _set_by(policy, "disableAllHooks")
    # A project's shared file can turn hooks off, but not on again.
    deciding = [layer for layer in layers if layer.source != "project" or layer.get("disableAllHooks")]
    reason = _set_by(deciding, "disableAllHooks") or _set_by(policy, "allowManagedHooksOnly")
    if owner == "user":
        reason = reason or why_only_from_plugins("hooks", layers)
    return reason or _mode_without_hooks(layers, environ)


def why_only_from_plugins(feature: str, layers: Sequence[Layer]) -> str | None:
    """Why only plugins and the administrator may add `hooks`, or `mcp` servers."""
    key = "strictPluginOnlyCustomization"
    layer = turning_on(managed(layers), key)
    if layer and (layer.get(key) is True or feature in as_list(layer.get(key))):
        return f"{layer.origin} sets `{key}`"
    return None


def _set_by(layers: Sequence[Layer], key: str) -> str | None:
    layer = turning_on(layers, key)
    return f"{layer.origin} sets `{key}`" if layer else None


def _mode_without_hooks(layers: Sequence[Layer], environ: Mapping[str, str]) -> str | None:
    # The client does not let a project set these variables.
    allowed = [layer for layer in layers if layer.source not in ("project", "local")]
    for name in _MODES:
        layer = turning_on(allowed, "env", name)
        value = layer.get("env", name) if layer else environ.get(name)
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            return f"{layer.origin if layer else 'the environment'} sets {name}"
    return None
