"""Keeps what is known of a project's checks in the store, without anything that may be a secret."""

import os

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.environments import Environments, is_harmless
from mcp_specproxy.checks.prediction.knowledge import CheckKnowledge
from mcp_specproxy.checks.tool import SERVER
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import survive
from mcp_specproxy.redaction import MIN_SECRET_CHARS
from mcp_specproxy.store.entries import redacted


class CheckStorage:
    """Loads and saves one project's `CheckKnowledge`. Both block, and import the store."""

    def __init__(self, services: Services, project: str, workspace: str, environments: Environments) -> None:
        self._store = services.store
        self._owner = {"scope": services.scope, "server": SERVER, "project": project}
        self._workspace = workspace
        self._environments = environments
        self._saved: JsonObject = {}
        self._recipes: dict[tuple[str, str | None], JsonObject | None] = {}

    def load(self) -> CheckKnowledge:
        """What earlier sessions have learned, or nothing if the store fails."""
        from mcp_specproxy.store.checks import load_checks

        knowledge = CheckKnowledge()
        with survive("the store"):
            saved = load_checks(self._store.open(), self._owner)
            for check in saved.get("checks", ()):
                check["environment"] = self._environments.rebuild(check["environment"])
            knowledge = CheckKnowledge(saved)
        self._saved = self._storable(knowledge)
        return knowledge

    def save(self, knowledge: CheckKnowledge) -> None:
        """Store it, if it has changed and knows of any command."""
        from mcp_specproxy.store.checks import save_checks

        storable = self._storable(knowledge)
        if storable != self._saved and (storable["checks"] or storable["quick"]):
            save_checks(self._store.open(), self._owner, storable)
            self._saved = storable

    def _storable(self, knowledge: CheckKnowledge) -> JsonObject:
        """What may be stored: recipes for environments, and no command that has a secret in its words."""
        known = knowledge.as_json()
        kept = [check for check in known["checks"] if not self._has_secret(check)]
        names = {" ".join((check["folder"], *check["argv"])) for check in kept}
        for check in kept:
            check["environment"] = self._recipe(check["folder"], check["environment"])
            for field in ("followers", "neighbours"):
                check[field] = {name: count for name, count in check[field].items() if name in names}
        # A family has a task's name in it, and so might have anything.
        return known | {
            "checks": kept,
            "quick": _without_secrets(known["quick"]),
            "which": [_without_secrets(table) for table in known["which"]],
            "payoff": known["payoff"] | {"commands": _without_secrets(known["payoff"]["commands"])},
        }

    def _has_secret(self, check: JsonObject) -> bool:
        words = " ".join(check["argv"])
        if redacted(words) != words:
            return True
        inheritance = self._environments.get(check["environment"])
        if inheritance is None:
            return False
        return any(
            len(value) >= MIN_SECRET_CHARS
            and value in words
            and not is_harmless(name, value, self._workspace)
            for name, value in inheritance.env.items()
        )

    def _recipe(self, folder: str, digest: str | None) -> JsonObject | None:
        if (folder, digest) not in self._recipes:
            found = self._environments.get(digest)
            cwd = os.path.join(self._workspace, folder)
            self._recipes[folder, digest] = self._environments.recipe(found, cwd) if found else None
        return self._recipes[folder, digest]


def _without_secrets(table: JsonObject) -> JsonObject:
    return {name: value for name, value in table.items() if redacted(name) == name}
