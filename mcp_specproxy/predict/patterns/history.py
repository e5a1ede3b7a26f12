"""What one session has seen so far, in bounded memory. None of it is stored."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject, texts_in
from mcp_specproxy.predict.patterns.columns import (
    MAX_PROMPT_CHARS,
    MAX_VALUE_CHARS,
    Column,
    ColumnReader,
    PromptText,
    SourceRecord,
)
from mcp_specproxy.predict.patterns.knowledge import value_digest
from mcp_specproxy.predict.patterns.text import count_bucket, spaced_words, text_of
from specproxy_canonicalizers import EntityIndex

MAX_PATHS = 500
MAX_COLUMNS_PER_PATH = 12
MAX_REMEMBERED = 512
# A record keeps its whole parsed result alive, so results are dropped by size as well as by age.
MAX_HELD_CHARS = 1_500_000
MAX_HELD_RESULTS = 60
MAX_LINKED_RESULTS = 10
MAX_RECORDS = 60
MAX_ADDED_NAMES = 60
MAX_NEW_COLUMNS = 100

_YEAR = re.compile(r"(\d{4})-\d\d-\d\d")


@dataclass(frozen=True)
class HistoryStep:
    """One event in a session: a tool call, or an action of the client's own."""

    name: str
    arguments: dict[str, str]
    clock: int
    writes: bool = False
    failed: bool = False
    result_features: tuple[str, ...] = ()
    items: int = 0
    """The length of the longest list in its result."""

    @cached_property
    def digest(self) -> str:
        return value_digest(text_of([self.name, self.arguments])[:MAX_VALUE_CHARS])

    @property
    def outcome(self) -> str:
        return f"{self.name} (failed)" if self.failed else self.name


_START = HistoryStep("the start", {}, 0)


class History:
    """One session's calls, prompts and results, indexed for guessing."""

    def __init__(self, user: str = "") -> None:
        self.user = user and value_digest(user)
        self.clock = 0
        """How many steps have begun."""
        self.vocabulary: frozenset[str] = frozenset()
        self.parameter_names: frozenset[str] = frozenset()
        self.records: dict[str, tuple[dict[str, str], ...]] = {}
        """By parameter, the newest records that have a field of its name and of another parameter's."""
        self.task_is_known = False
        """Whether an earlier session had the same first prompt."""
        self.known_digests: frozenset[str] = frozenset()
        """Digests of the values that earlier sessions used."""
        self.last = _START
        self.before_last = _START
        self.streak = 0
        """How many steps in a row have had the last one's name."""
        self.last_write = -1
        self.last_read = _START
        self.columns: dict[str, tuple[Column, ...]] = {}
        """By path, newest first."""
        self.latest: dict[str, HistoryStep] = {}
        """By tool, its last step."""
        self.times_called: dict[str, int] = {}
        self.followed: dict[tuple[str, str], int] = {}
        """When each pair of tools last came one after the other."""
        self.uses: dict[str, dict[tuple[str, str], int]] = {}
        """For each value, when each tool and parameter last took it."""
        self.templates: dict[str, tuple[str, ...]] = {}
        """By parameter, the templates that were used last. Forks share this."""
        self.called_at: dict[str, int] = {}
        """By key, when each call was last made."""
        self.prompts = PromptText()
        self.written = PromptText()
        """The text in the arguments of writes."""
        self.linked: dict[str, None] = {}
        """The ids of things that the user has named."""
        self._aliases = EntityIndex()
        self._documents: tuple[Any, ...] = ()
        self.prompts_since_step = 0
        self._prompt_number = 0
        self._new_columns: tuple[Column, ...] = ()
        """The latest ones since the last prompt, newest first."""
        self.first_prompt_digest = ""
        """A digest of the first prompt, by which repeated work is recognised."""
        self._event_sizes: tuple[tuple[int, int], ...] = ()
        """The clock and size of each event whose columns are still kept."""

    def fork(self) -> "History":
        """A copy to which events that have not happened can be added."""
        forked = copy.copy(self)
        vars(forked).update({name: dict(part) for name, part in vars(self).items() if isinstance(part, dict)})
        forked.templates = self.templates
        return forked

    @property
    def situation(self) -> str:
        """The last step and whether a prompt followed it, in the words that table names use."""
        return f"{self.last.outcome} and a prompt" if self.prompts_since_step else self.last.outcome

    @property
    def cues(self) -> tuple[str, str]:
        """Two digests by which a repeated task is recognised: of the first prompt, and of the last call."""
        return self.first_prompt_digest, self.last.digest

    @property
    def call_cues(self) -> tuple[str, str, str]:
        """`cues`, and a digest of the point in the task, which holds where ids change from run to run."""
        point = f"{self.first_prompt_digest} {self.situation} {self.times_called.get(self.last.name)}"
        return (*self.cues, self.first_prompt_digest and value_digest(point))

    def last_given(self, parameter: str) -> str | None:
        """The value that any tool was last given for a parameter of this name."""
        columns = self.columns.get(f"argument {parameter}")
        return next(iter(columns[0].values), None) if columns else None

    def since_prompt(self, seen_in: Iterable[Column], text: str) -> Column | None:
        """Where a value has come up since the latest prompt: in one of `seen_in`, or another column."""
        current = [column for column in seen_in if self._is_current(column)]
        if current:
            return max(current, key=lambda column: column.clock)
        return next((column for column in self._new_columns if text in column.values), None)

    def _is_current(self, column: Column) -> bool:
        """Whether a column came after the latest prompt, or is a list that the agent has gone back to."""
        if column.prompt_number == self._prompt_number:
            return True
        taken = (text for new in self._new_columns if new.kind == "argument" for text in new.values)
        return column.kind == "result" and any(text in column.values for text in taken)

    def declare_aliases(self, aliases: Mapping[str, Mapping[Any, Iterable[str]]]) -> None:
        """Take the config's aliases. An id that is text is one more name, as users write that too."""
        self._aliases = EntityIndex(
            {
                kind: {id_: [id_, *names] if isinstance(id_, str) else names for id_, names in table.items()}
                for kind, table in aliases.items()
            }
        )

    def add_prompt(self, text: str) -> None:
        """Record a prompt, and link the names in it to the ids in recent results.

        A prompt with one of an entity's declared names counts as having them all.
        """
        self._prompt_number += 1
        self._new_columns = ()
        reader = ColumnReader("prompt", "prompt", self.clock, {}, self.vocabulary)
        reader.read_prompt(text, self._year())
        self._add_columns(reader)
        other_names = self._link_aliases(text)
        if other_names:
            # As an earlier prompt, since digests of the last one's words are stored.
            self.prompts = PromptText(other_names, self.prompts)
        self.prompts = PromptText(text, self.prompts)
        self._link_entities(self._documents, other_names + self.prompts.last)
        self.first_prompt_digest = self.first_prompt_digest or value_digest(self.prompts.last)
        self.prompts_since_step += 1

    def begin(self, name: str, arguments: JsonObject, key: str, writes: bool) -> HistoryStep:
        """Record the start of a step."""
        self.clock += 1
        given = {parameter: text_of(value) for parameter, value in arguments.items()}
        texts = {parameter: text for parameter, text in given.items() if len(text) <= MAX_VALUE_CHARS}
        reader = ColumnReader("argument", name, self.clock, texts, self.vocabulary)
        reader.read(arguments)
        self._add_columns(reader)
        for column in reader.columns.values():
            for text in column.values:
                self.note_use(name, column.path.removeprefix("argument "), text)
        remember(self.called_at, key, self.clock, MAX_REMEMBERED)
        remember(self.followed, (self.last.name, name), self.clock, MAX_REMEMBERED)
        remember(self.times_called, name, self.times_called.get(name, 0) + 1, MAX_REMEMBERED)
        self.streak = self.streak + 1 if name == self.last.name else 1
        self.before_last = self.last
        self.last = HistoryStep(name, texts, self.clock, writes)
        remember(self.latest, name, self.last, MAX_REMEMBERED)
        if writes:
            self.written = PromptText(" ".join(islice(texts_in(arguments), MAX_RECORDS)), self.written)
            self.last_write = self.clock
        else:
            self.last_read = self.last
        self.prompts_since_step = 0
        return self.last

    def note_use(self, tool: str, parameter: str, text: str) -> None:
        """Record that the last step took this value, in this spelling or another."""
        remember(self.uses, text, self.uses.get(text, {}) | {(tool, parameter): self.clock}, MAX_REMEMBERED)

    def end(self, begun: HistoryStep, result: JsonObject | None, failed: bool) -> None:
        """Record the outcome of a step that `begin` returned."""
        ended = replace(begun, failed=failed)
        if result is not None:
            reader = ColumnReader("result", begun.name, self.clock, begun.arguments, self.vocabulary)
            reader.read_result(result)
            self._add_columns(reader)
            self._add_records(reader.records)
            self._documents = (reader.documents, *self._documents[: MAX_LINKED_RESULTS - 1])
            self._link_entities(reader.documents, self.prompts.text)
            features = (f"items {count_bucket(reader.longest_list)}", *reader.top.category_features)
            ended = replace(ended, result_features=features, items=reader.longest_list)
        remember(self.latest, begun.name, ended, MAX_REMEMBERED)
        if self.last.clock == begun.clock:
            self.last = ended

    def _add_records(self, records: Iterable[SourceRecord]) -> None:
        """Keep the records that have fields named like two or more parameters."""
        named = (
            {
                key: text
                for key, text in record.fields.items()
                if key in self.parameter_names and len(text) <= MAX_VALUE_CHARS
            }
            for record in records
            if len(self.parameter_names.intersection(record.data)) > 1
        )
        new = list(islice(named, MAX_RECORDS))
        for name in {name for fields in new for name in fields}:
            having = [fields for fields in new if name in fields]
            self.records[name] = (*having, *self.records.get(name, ()))[:MAX_RECORDS]

    def _link_aliases(self, text: str) -> str:
        """Remember the ids of the declared entities that a prompt names, and return their other names."""
        if not self._aliases.known():
            return ""
        written = spaced_words(text[:MAX_PROMPT_CHARS])
        names: list[str] = []
        for link in self._aliases.mentions(text):
            remember(self.linked, str(link.entity.id), None, MAX_REMEMBERED)
            names += [name for name in link.entity.names if spaced_words(name) not in written]
        return " ".join(names[:MAX_ADDED_NAMES])

    def _link_entities(self, documents: Iterable[Any], text: str) -> None:
        """Remember the ids of the documents' entities that the text names."""
        if text:
            entities = EntityIndex()
            entities.observe(list(documents))
            for link in entities.mentions(text):
                remember(self.linked, str(link.entity.id), None, MAX_REMEMBERED)

    def _add_columns(self, reader: ColumnReader) -> None:
        """Add a reader's columns, and drop the oldest third of the events if too much is held."""
        self._new_columns = (*reader.columns.values(), *self._new_columns)[:MAX_NEW_COLUMNS]
        for column in reader.columns.values():
            column.prompt_number = self._prompt_number
            older = self.columns.get(column.path, ())[: MAX_COLUMNS_PER_PATH - 1]
            remember(self.columns, column.path, (column, *older), MAX_PATHS)
        self._event_sizes = (*self._event_sizes, (self.clock, reader.size))
        if (
            sum(size for _, size in self._event_sizes) > MAX_HELD_CHARS
            or len(self._event_sizes) > 3 * MAX_HELD_RESULTS
        ):
            self._event_sizes = self._event_sizes[len(self._event_sizes) // 3 + 1 :]
            self._drop_before(self._event_sizes[0][0] if self._event_sizes else self.clock)

    def _drop_before(self, clock: int) -> None:
        self._new_columns = tuple(column for column in self._new_columns if column.clock >= clock)
        for path, columns in list(self.columns.items()):
            self.columns[path] = tuple(c for c in columns if c.clock >= clock or c.kind == "prompt")
            if not self.columns[path]:
                del self.columns[path]

    def _year(self) -> str | None:
        """The latest year among the dates in sight, which a date in words most likely means."""
        texts = (text for columns in self.columns.values() for text in islice(columns[0].values, 1))
        return max((date[1] for date in map(_YEAR.match, texts) if date), default=None)
