"""Finding out where the arguments of a real call came from."""

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import Knowledge, value_digest
from mcp_specproxy.predict.patterns.parameters import GuessableTool, Parameter
from mcp_specproxy.predict.patterns.privacy import is_impersonal, is_storable_value
from mcp_specproxy.predict.patterns.text import VALUE_MARK, form_of, split_template

# The source of an argument that was not seen in the session.
NOWHERE = "nowhere"
# In a tool's `given` table, the row that counts all its calls.
EVERY_CALL = ""
MAX_SESSION_TEMPLATES = 2


class Provenance:
    """Updates the counts and literals in `Knowledge` from one session's real calls."""

    def __init__(self, knowledge: Knowledge, user: str) -> None:
        self._knowledge = knowledge
        self._user = user
        self._used_literals: dict[str, set[str]] = {}
        """By table, the digests of those of its literals that this session has used."""

    def count_sources(self, history: History, tool: GuessableTool, texts: dict[str, str]) -> None:
        """Count the paths and tools in which each argument had been seen before the call."""
        for parameter in tool.parameters:
            text = texts.get(parameter.name)
            if text is None:
                continue
            paths = _paths_of(text, history)
            if origin := _origin_of(text, paths, history):
                self._knowledge.count(f"origins {parameter.full_name}", origin)
            paths = paths or [NOWHERE]
            for path in paths:
                for table in (parameter.full_name, parameter.name):
                    self._knowledge.count(f"sources {table}", path, len(paths) ** -0.5)

    def record_arguments(
        self, history: History, tool: GuessableTool, texts: dict[str, str], arguments: JsonObject
    ) -> None:
        """Record which parameters were given, with their forms, types, values and templates."""
        server_words = tool.own_words | history.vocabulary
        for name in (EVERY_CALL, *texts):
            self._knowledge.count(f"given {tool.name}", name)
        for parameter in tool.parameters:
            text = texts.get(parameter.name)
            if text is None:
                continue
            self._knowledge.count(f"forms {parameter.full_name}", form_of(text))
            if len(parameter.types) != 1:
                self._knowledge.count(
                    f"types {parameter.full_name}",
                    "text" if isinstance(arguments[parameter.name], str) else "json",
                )
            before = history.last_given(parameter.name)
            if before is not None:
                self._knowledge.count(f"changes {parameter.name}", "kept" if text == before else "changed")
            self._record_literal(parameter, "values", text, history.cues, server_words)
            if not _paths_of(text, history):
                self._record_template(parameter, text, history, server_words)

    def record_call(self, history: History, tool: GuessableTool, texts: dict[str, str], key: str) -> None:
        """Record a digest of the whole call, by which it is recognised among a later session's guesses."""
        if all(is_storable_value(name, text) for name, text in texts.items()):
            self._note(f"calls {tool.name}", value_digest(key), history.call_cues, impersonal=False)

    def _record_template(
        self, parameter: Parameter, text: str, history: History, server_words: frozenset[str]
    ) -> None:
        known = {
            value
            for path, columns in history.columns.items()
            for column in columns[:3]
            for value in column.values
            if value in text and path != "prompt word"
        }
        parts = split_template(text, known)
        if parts is None:
            return
        template, value = parts
        used = dict.fromkeys((template, *history.templates.get(parameter.full_name, ())))
        history.templates[parameter.full_name] = tuple(used)[:MAX_SESSION_TEMPLATES]
        self._record_literal(parameter, "templates", template, (), server_words)
        for path in _paths_of(value, history):
            self._knowledge.count(
                f"fillers {parameter.full_name}", f"template {VALUE_MARK}{value_digest(template)} {path}"
            )

    def _record_literal(
        self, parameter: Parameter, kind: str, text: str, cues: tuple[str, ...], server_words: frozenset[str]
    ) -> None:
        if is_storable_value(parameter.name, text):
            impersonal = is_impersonal(text, server_words)
            self._note(f"{kind} {parameter.full_name}", text, cues, impersonal=impersonal)

    def _note(self, table: str, text: str, cues: tuple[str, ...], *, impersonal: bool) -> None:
        used = self._used_literals.get(table, set())
        is_first = value_digest(text) not in used
        self._knowledge.note(table, text, cues, is_first, self._user, is_impersonal=impersonal)
        self._used_literals[table] = {*used, value_digest(text)} & self._knowledge.literals[table].keys()


def _origin_of(text: str, paths: list[str], history: History) -> str | None:
    """The tool whose result first held the value, if any did."""
    found = [c for path in paths for c in history.columns[path] if c.kind == "result" and text in c.values]
    return min(found, key=lambda column: column.clock).origin if found else None


def _paths_of(text: str, history: History) -> list[str]:
    """The paths at which the session has seen this value."""
    return [path for path, columns in history.columns.items() if any(text in c.values for c in columns)]
