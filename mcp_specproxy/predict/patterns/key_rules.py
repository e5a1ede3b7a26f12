"""Asking the policy which of a tool's calls are the same, where its schema alone does not say."""

from collections.abc import Callable

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.tool import ToolPolicy


class KeyRules:
    """The declared key rules and near rules of one tool, or of one action of a dispatching tool."""

    def __init__(self, policy: ToolPolicy, as_sent: Callable[[JsonObject], JsonObject]) -> None:
        """`as_sent` turns the arguments that the predictor works with into those of the call."""
        self._policy = policy
        self._as_sent = as_sent
        paths = {path for clause in policy.clauses for path, rules in clause.rule.keys.items() if rules}
        self.parameters = paths.union(*(path.split(".") for path in paths))
        """The names of the parameters that a key rule may apply to."""
        self.size_parameters = {c.rule.page_size.argument for c in policy.clauses if c.rule.page_size}
        """The names of those that give a page's size."""

    def decide(self, arguments: JsonObject) -> Decision:
        sent = self._as_sent(arguments)
        return self._policy.decide(self._policy.ruling(sent), sent)

    def compared_with(self, arguments: JsonObject) -> Callable[[JsonObject], bool]:
        """A test of whether other arguments have the key of these. It is quicker than `decide`."""
        sent = self._as_sent(arguments)
        keys = self._policy.ruling(sent).keys
        key = keys.key(sent)
        return lambda other: keys.key(self._as_sent(other)) == key
