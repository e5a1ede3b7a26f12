"""The tools of a server that may be guessed, and what their definitions say about one another."""

import re
from collections import Counter
from itertools import islice

from mcp_specproxy.calls import Call, JsonObject, as_object
from mcp_specproxy.context import ToolsListed
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.patterns.dispatch import MAX_ACTIONS, SEPARATOR, Dispatcher
from mcp_specproxy.predict.patterns.key_rules import KeyRules
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.parameters import GuessableTool, description_of, name_match
from mcp_specproxy.predict.patterns.text import is_storable_name, name_words, text_of

# A word tells tools apart if at most this share of their descriptions has it.
RARE_SHARE = 0.25
MIN_WORD_CHARS = 4
MAX_OUTPUT_FIELDS = 60

_NAME = re.compile(r"[\w-]+")
_FILLERS = frozenset(
    name_words(
        "about also before each from have into must only return should that their them then there these this "
        "tool used using what when where which will with your"
    )
)


class Toolbox:
    """Holds the tools in `tools`. A dispatching tool stands there as its actions."""

    def __init__(
        self, server: str, listed: ToolsListed, knowledge: Knowledge, policy: Policy | None = None
    ) -> None:
        self._server = server
        self._policy = policy
        self._knowledge = knowledge
        self.tools: dict[str, GuessableTool] = {}
        self._dispatchers: dict[str, Dispatcher] = {}
        self._actions: dict[str, Dispatcher] = {}
        for definition in listed.tools:
            if definition["name"] not in listed.eligible:
                continue
            dispatcher = Dispatcher.of(definition)
            if dispatcher is None:
                self._add(definition)
                continue
            self._dispatchers[dispatcher.tool] = dispatcher
            prefix = f"given {dispatcher.tool}{SEPARATOR}"
            learned = [table.removeprefix("given ") for table in knowledge.counts if table.startswith(prefix)]
            for name in [*learned, *dispatcher.declared_actions()]:
                self._add_action(dispatcher, name)
        self._read_descriptions(listed)
        self._read_output_schemas(listed)

    def step_of(self, call: Call, *, may_run_ahead: bool = False) -> tuple[str, JsonObject]:
        """A call's name and arguments in the session's history. An action that is a read becomes a tool."""
        if call.server != self._server:
            return f"{call.server}/{call.tool}", call.arguments
        dispatcher = self._dispatchers.get(call.tool)
        if dispatcher is None:
            return call.tool, call.arguments
        name, arguments = dispatcher.unwrap(call.arguments)
        if may_run_ahead and name != call.tool:
            self._add_action(dispatcher, name)
        return name, arguments

    def call_of(self, name: str, arguments: JsonObject) -> Call:
        """The call to send for a name in `tools`: the inverse of `step_of`."""
        if dispatcher := self._actions.get(name):
            return Call(self._server, dispatcher.tool, dispatcher.wrap(name, arguments))
        return Call(self._server, name, arguments)

    def identity_of(self, call: Call) -> str:
        """A string that is equal for guesses of the same call."""
        name, arguments = self.step_of(call)
        tool = self.tools.get(name)
        return tool.key(arguments) if tool and tool.key_rules else text_of([name, arguments])

    def _key_rules(self, name: str) -> KeyRules | None:
        policy = self._policy.tool(self.call_of(name, {}).tool) if self._policy else None
        if policy is None or not policy.has_key_rules:
            return None
        return KeyRules(policy, lambda arguments: self.call_of(name, arguments).arguments)

    def _add(self, definition: JsonObject) -> None:
        name = definition["name"]
        if is_storable_name(name):
            self.tools[name] = GuessableTool(definition, self._key_rules(name))
            self.tools[name].add_undeclared(self._knowledge.counted(f"given {name}"))

    def _add_action(self, dispatcher: Dispatcher, name: str) -> None:
        if name not in self.tools and len(self._actions) < MAX_ACTIONS:
            self._actions[name] = dispatcher
            self._add(dispatcher.definition(name))

    def _read_descriptions(self, listed: ToolsListed) -> None:
        """Find each tool's telling words, and the tools that are described as coming before it."""
        texts = {definition["name"]: description_of(definition) for definition in listed.tools}
        words = {name: set(name_words(text)) - _FILLERS for name, text in texts.items()}
        spread = Counter(word for own in words.values() for word in own)
        most = max(1, RARE_SHARE * len(texts))
        # A name that is one plain word, such as `search`, is in many a sentence by chance.
        names = {name for name in texts if len(name_words(name)) > 1}
        for name, text in texts.items():
            mentioned = names.intersection(_NAME.findall(text)) - {name}
            for other in mentioned & self.tools.keys():
                self.tools[other].neighbours.add(name)
            if tool := self.tools.get(name):
                tool.telling_words = {
                    w for w in words[name] if spread[w] <= most and len(w) >= MIN_WORD_CHARS
                }
                for parameter in tool.parameters:
                    parameter.named_tools = names.intersection(_NAME.findall(parameter.description)) - {name}
                    mentioned |= parameter.named_tools
                tool.neighbours |= mentioned

    def _read_output_schemas(self, listed: ToolsListed) -> None:
        """Find the tools that need nothing, and return what another one needs: sessions begin with those."""
        needed = list({p.name: p for tool in self.tools.values() for p in tool.required}.values())
        for definition in listed.tools:
            tool = self.tools.get(definition["name"])
            if tool and not tool.required:
                fields = _output_fields(definition.get("outputSchema"))
                if "list" in tool.words:
                    # With no schema to say so, `list_projects` still returns projects.
                    fields += name_words(tool.name)[-1:]
                endings = {word for field in fields for word in name_words(field)[-1:]}
                tool.supplies_others = any(
                    name_match(parameter, f"result {field}", tool.name) in ("same", "qualified")
                    for parameter in needed
                    if endings.intersection(parameter.path_endings)
                    for field in fields
                )


def _output_fields(schema: object) -> list[str]:
    """The names of the fields in a schema, at any depth."""
    fields: list[str] = []
    queue = [as_object(schema)]
    for node in islice(queue, MAX_OUTPUT_FIELDS):
        properties = as_object(node.get("properties"))
        fields += islice(properties, MAX_OUTPUT_FIELDS)
        parts = [node.get("items"), *properties.values(), *as_object(node.get("$defs")).values()]
        queue += [part for part in parts if isinstance(part, dict)]
    return fields[:MAX_OUTPUT_FIELDS]
