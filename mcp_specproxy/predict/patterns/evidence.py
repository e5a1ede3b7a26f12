"""The features of a value that are the same for every parameter that might take it."""

from collections import defaultdict
from functools import cached_property

from mcp_specproxy.predict.patterns.columns import Column, SourceRecord
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import value_digest
from mcp_specproxy.predict.patterns.parameters import Parameter, name_match
from mcp_specproxy.predict.patterns.text import (
    MAX_NAME_CHARS,
    count_bucket,
    form_of,
    name_words,
    value_words,
    word_digest,
)

# From a long column, this many values are ranked from the top, and as many after the one that was used last.
WINDOW = 14
_NAME_KEYS = frozenset({"name", "title", "label", "subject", "summary"})
_WORDLESS_FORMS = frozenset({"uuid", "hash", "number", "json", "url"})


def _is_search(tool: str) -> bool:
    return not {"search", "find"}.isdisjoint(name_words(tool))


class Evidence:
    """The features of values at one moment of a session, computed on demand and cached."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._prompts = history.prompts
        self._shortlists: dict[Column, dict[str, list[str]]] = {}
        self._occurrences: dict[tuple[Column, str], list[str]] = {}
        self._values: dict[str, list[str]] = {}

    def matching_paths(self, parameter: Parameter) -> dict[str, str]:
        """The paths whose names match the parameter's, each with its `name_match`."""
        found = {}
        for word in parameter.path_endings:
            for path in self._paths_by_word.get(word, ()):
                if match := name_match(parameter, path, self.history.columns[path][0].origin):
                    found[path] = match
        return found

    @cached_property
    def _paths_by_word(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.history.columns:
            for word in name_words(path)[-1:]:
                paths[word].append(path)
        return paths

    @cached_property
    def newest_result_paths(self) -> list[str]:
        """The paths at which the last step's result has values."""
        newest = (columns[0] for columns in self.history.columns.values())
        return [c.path for c in newest if c.kind == "result" and c.clock == self.history.clock]

    @cached_property
    def _newest_result(self) -> set[str]:
        return {text for path in self.newest_result_paths for text in self.history.columns[path][0].values}

    def shortlist(self, column: Column) -> dict[str, list[str]]:
        """The values of a column that are worth ranking, each with the features of its position."""
        if column not in self._shortlists:
            self._shortlists[column] = self._position_features(column)
        return self._shortlists[column]

    def _position_features(self, column: Column) -> dict[str, list[str]]:
        """Describe where values stand in a column, and how far the client has walked through it."""
        history = self.history
        kind = column.kind
        texts = list(column.values)
        used = {i: max(history.uses[text].values()) for i, text in enumerate(texts) if text in history.uses}
        since = {i: clock for i, clock in used.items() if clock > column.clock}
        last_used = max(since, key=since.__getitem__, default=-1)
        pause = count_bucket(history.clock - since[last_used]) if since else ""
        walk = f"{count_bucket(len(since))} {pause}"
        shared = [
            f"from {column.origin} {column.path}",
            f"{kind} age {count_bucket(history.clock - column.clock)}",
            f"{kind} newer {count_bucket(history.columns[column.path].index(column))}",
            f"{kind} size {count_bucket(len(texts))}",
        ]
        shortlist = {}
        unused = 0
        last = len(texts) - 1
        for index, text in enumerate(texts):
            ahead = index - last_used - 1
            if index < WINDOW or 0 <= ahead < WINDOW or index == last or self._stands_out(column, text):
                features = [*shared, f"{kind} place {count_bucket(index)}"]
                if index == 0 and kind == "result" and _is_search(column.origin):
                    features.append("top of a search")
                if index == last and index > 0:
                    features.append(f"{kind} last")
                if index not in used:
                    features += [f"{kind} unused {count_bucket(unused)}", f"{kind} walked {walk}"]
                if index not in used and since:
                    features.append(f"{kind} ahead {count_bucket(ahead) if ahead >= 0 else 'no'}")
                    alike = column.values[text].categories == column.values[texts[last_used]].categories
                    features.append(f"{kind} like the last used {alike}")
                shortlist[text] = features
            if index not in used:
                unused += 1
        return shortlist

    def _stands_out(self, column: Column, text: str) -> bool:
        """Whether a value is worth ranking wherever it is: the user named it, or past sessions used it."""
        if column.kind == "prompt":
            return column.path != "prompt word"
        if value_digest(text) in self.history.known_digests:
            return True
        if column.kind == "argument" or not self._prompts.text:
            return False
        if text in self.history.linked or self._overlap(text) > 0.5:
            return True
        return any(
            label.count(" ") > 2 and self._prompts.count_mentions(label)
            for label in column.values[text].labels
        )

    def _overlap(self, text: str) -> float:
        """The share of a value's words that the user has written."""
        words = () if form_of(text) in _WORDLESS_FORMS else name_words(text[-80:])
        return len(self._prompts.words.intersection(words)) / len(set(words)) if words else 0

    def occurrence_features(self, column: Column, text: str) -> list[str]:
        """The features of a value in one column: its position, its record, and whether that was named."""
        if (column, text) not in self._occurrences:
            record = column.values[text]
            features = self.shortlist(column)[text]
            if column.kind != "argument":
                features = features + record.category_features
            if column.kind == "result":
                features += self._naming_features(column, record)
                if column.clock < self.history.clock and text in self._newest_result:
                    features.append("in the newest result too")
            self._occurrences[column, text] = features
        return self._occurrences[column, text]

    def _naming_features(self, column: Column, record: SourceRecord) -> list[str]:
        """Features for whether the user, or the call that found the record, named it."""
        named = [label for label in record.labels if self._prompts.count_mentions(label)]
        features = [f"named by {record.labels[label]}" for label in named]
        if named:
            features.append(f"named in words {count_bucket(max(label.count(' ') - 1 for label in named))}")
            if any(label in self._prompts.last for label in named if record.labels[label] in _NAME_KEYS):
                features.append("named in the last prompt")
        for label, key in record.labels.items():
            if key in _NAME_KEYS and self._prompts.text:
                features.append(f"name overlap {int(3 * self._overlap(label) + 0.3)}")
                break
        if not column.argument_labels.isdisjoint(record.labels):
            features.append("asked for")
        return features

    def value_features(self, text: str) -> list[str]:
        """The features of a value itself: its form, its mentions in prompts, and its earlier uses."""
        if text not in self._values:
            self._values[text] = [
                f"form {form_of(text)}",
                *self._mention_features(text),
                *self._use_features(text),
                *self._write_features(text),
            ]
            if form_of(text) == "file":
                self._values[text].append(f"extension {word_digest(text.rpartition('.')[2])}")
        return self._values[text]

    def _mention_features(self, text: str) -> list[str]:
        prompts = self._prompts
        if not prompts.text:
            return []
        features = ["linked"] if text in self.history.linked else []
        words = value_words(text)
        if count := prompts.count_mentions(words):
            features += [
                "in last prompt" if words in prompts.last else "in earlier prompt",
                f"mentions {count_bucket(count)}",
            ]
        if form_of(text) not in _WORDLESS_FORMS:
            features.append(f"overlap {int(3 * self._overlap(text) + 0.3)}")
        return features

    def _write_features(self, text: str) -> list[str]:
        """Features for whether a write named the value, even inside a statement. Agents read those back."""
        written = self.history.written
        if not written.text or len(text) > MAX_NAME_CHARS:
            return []
        words = value_words(text)
        if not written.count_mentions(words):
            return []
        return ["in a write", "in the last write"] if words in written.last else ["in a write"]

    def _use_features(self, text: str) -> list[str]:
        uses = self.history.uses.get(text)
        if not uses:
            return ["never used"]
        (tool, parameter), clock = max(uses.items(), key=lambda use: use[1])
        return [
            f"used ago {count_bucket(self.history.clock - clock)}",
            f"used by {tool}",
            f"used as {parameter}",
        ]
