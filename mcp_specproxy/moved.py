"""Module paths of earlier releases, kept importable. Each gives the module that has its names today."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "config.keys": "config.tools",
    "engine.eviction": "engine.guesses",
    "profiles.profile": "policy.profiles",
    "reports.summary": "records.reports.summary",
    "sandboxing.assembly": "runtime.executors.sandbox_setup",
    "store.database": "records.store.database",
    "store.ledger": "records.store.ledger",
    "traces.learning": "traces.replay",
    "traces.subject": "traces.timeline",
    "witnesses.plan": "policy.witnesses.plan",
    "witnesses.witness": "policy.witnesses.files",
}
_PREFIX = "mcp_specproxy."


class MovedModules:
    """A finder and loader for `sys.meta_path`. It comes last, so it is asked only for what does not exist."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        is_package = any(known.startswith(f"{old}.") for known in MOVED)
        if name.startswith(_PREFIX) and (is_package or old in MOVED):
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if new := MOVED.get(module.__name__.removeprefix(_PREFIX)):
            sys.modules[module.__name__] = importlib.import_module(_PREFIX + new)
