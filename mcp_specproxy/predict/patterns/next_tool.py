"""The model of which tool comes next."""

import heapq
from collections.abc import Mapping
from functools import cached_property

from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.parameters import GuessableTool, Parameter
from mcp_specproxy.predict.patterns.text import count_bucket, share_bucket, word_digest
from mcp_specproxy.predict.patterns.weights import Tables, sigmoid

# However many tools a server has, only these are scored: the most called, and those whose names fit the
# newest result or prompt.
MAX_FREQUENT = 14
MAX_SUGGESTED = 6
MAX_PROMPT_WORDS = 200
# For the two tables: any tool, and this tool.
PRIOR_PRECISIONS = (20.0, 2.0)

_NAME_MATCH_RANK = {"same": 3, "qualified": 3, "loose": 1}


def context_features(history: History) -> list[str]:
    """The features of the last few steps, which are the same for every tool. The first is the bias."""
    last = history.last
    features = [
        "always",
        f"after {history.situation}",
        f"after {history.before_last.name} and {history.situation}",
        f"after {last.name} times {count_bucket(history.streak)}",
        f"after a write {last.writes}, prompts {count_bucket(history.prompts_since_step)}",
        f"steps {count_bucket(history.clock)}, written {history.last_write > 0}",
    ]
    if last.writes:
        writes = count_bucket(history.clock - history.last_read.clock)
        features.append(f"writes {writes} since {history.last_read.name}")
    return features + [f"after {last.name} with {feature}" for feature in last.result_features]


def task_features(tool: str, history: History, knowledge: Knowledge) -> list[str]:
    """Whether earlier sessions with the same first prompt called this tool, and did so at this point."""
    if not history.task_is_known:
        return []
    task, _, point = history.call_cues
    calls = [call for call in knowledge.literals.get(f"calls {tool}", {}).values() if task in call.cues]
    if not calls:
        return ["not called in this task"]
    if any(point in call.cues for call in calls):
        return ["called in this task", "called at this point"]
    return ["called in this task"]


class NextToolModel:
    """Gives each plausible tool its probability of coming next, at one moment of a session."""

    def __init__(self, tools: Mapping[str, GuessableTool], evidence: Evidence, knowledge: Knowledge) -> None:
        self._tools = tools
        self._evidence = evidence
        history = evidence.history
        self._history = history
        self._knowledge = knowledge
        self._shared = dict.fromkeys(context_features(history), 1.0)
        if history.prompts_since_step:
            words = list(dict.fromkeys(history.prompts.last.split()))[:MAX_PROMPT_WORDS]
            self._shared |= {f"word {word_digest(word)}": len(words) ** -0.5 for word in words}
        self._matches: dict[tuple[str, frozenset[str]], int] = {}

    def probabilities(self) -> dict[str, float]:
        """By name, the probability of each tool that is worth scoring."""
        weights = self._knowledge.weights
        return {t.name: sigmoid(weights.scorer(_tables(t)).dot(self._features(t))) for t in self._shortlist()}

    def learn(self, called: str) -> None:
        """Move the weights and counts toward the tool that the client called."""
        tools = self._shortlist()
        if called in self._tools and self._tools[called] not in tools:
            tools.append(self._tools[called])
        for tool in tools:
            self._knowledge.weights.learn_outcome(_tables(tool), self._features(tool), tool.name == called)
        self._knowledge.count(f"after {self._history.situation}", called)
        self._knowledge.count("calls", called)

    def _shortlist(self) -> list[GuessableTool]:
        """The most called tools, and those that fit the newest result or prompt."""
        frequency: dict[str, float] = {}
        for table in (f"after {self._history.situation}", "calls"):
            counts = self._knowledge.counted(table)
            total = sum(counts.values())
            for name in counts:
                if name in self._tools:
                    frequency[name] = frequency.get(name, 0) + counts[name] / total
        frequent = heapq.nlargest(MAX_FREQUENT, frequency, key=frequency.__getitem__)
        fit = {
            name: self._input_match(tool) + self._words_in_prompt(tool) + len(self._definition_features(tool))
            for name, tool in self._tools.items()
            if name not in frequent
        }
        suggested = heapq.nlargest(MAX_SUGGESTED, fit, key=fit.__getitem__)
        return [self._tools[name] for name in frequent + suggested if name in frequent or fit[name]]

    @cached_property
    def _supplied(self) -> list[str]:
        """The tools for which the newest result or prompt has just what they need."""
        return [name for name, tool in self._tools.items() if self._input_match(tool) > 1]

    def _input_match(self, tool: GuessableTool) -> int:
        """How well the names in the newest result or prompt match the tool's required parameters."""
        return max(map(self._parameter_match, tool.required), default=0)

    def _parameter_match(self, parameter: Parameter) -> int:
        cache_key = parameter.name, parameter.topic_words | parameter.quoted_fields
        if cache_key not in self._matches:
            best = 0
            for path, match in self._evidence.matching_paths(parameter).items():
                newest = self._history.columns[path][0]
                if newest.clock == self._history.clock and newest.kind != "argument":
                    is_of_the_sort = any(parameter.topic_words & r.type_words for r in newest.values.values())
                    best = max(best, _NAME_MATCH_RANK["qualified" if is_of_the_sort else match])
            self._matches[cache_key] = best
        return self._matches[cache_key]

    def _words_in_prompt(self, tool: GuessableTool) -> int:
        """How many words of the tool's name are in the last prompt, up to two."""
        return min(len(tool.words & self._history.prompts.last_words), 2)

    def _definition_features(self, tool: GuessableTool) -> list[str]:
        """What speaks for a tool in the server's descriptions and output schemas."""
        history = self._history
        features = []
        words = tool.telling_words & history.prompts.last_words
        if history.prompts_since_step and words:
            features.append(f"described {min(len(words), 3)}")
        if history.last.name in tool.neighbours and tool.name not in history.latest:
            features.append("described as next")
        if tool.supplies_others and not history.clock:
            features.append("opens the session")
        return features

    def _features(self, tool: GuessableTool) -> dict[str, float]:
        history = self._history
        following = self._knowledge.counted(f"after {history.situation}")
        calls = self._knowledge.counted("calls")
        seen = sum(following.values())
        features = [
            f"supply {self._input_match(tool)}",
            f"named {self._words_in_prompt(tool)} {history.prompts_since_step > 0}",
            f"called {count_bucket(history.times_called.get(tool.name, 0))}",
            f"needs {count_bucket(len(tool.required))}",
            *self._definition_features(tool),
            *task_features(tool.name, history, self._knowledge),
        ]
        if tool.name in self._supplied:
            features.append(f"supplied with others {count_bucket(len(self._supplied) - 1)}")
        if seen:
            features.append(f"follows {share_bucket(following.get(tool.name, 0) / (seen + 0.5))}")
        if tool.name not in calls and self._input_match(tool) > 1:
            features.append("never called, but supplied")
        elif tool.name not in calls:
            features.append(f"never called in {count_bucket(sum(calls.values()) / 8)}")
        if tool.name in history.latest:
            features.append(f"called ago {count_bucket(history.clock - history.latest[tool.name].clock)}")
        if (history.last.name, tool.name) in history.followed:
            features.append("followed in this session")
        return self._shared | dict.fromkeys(features, 1.0)


def _tables(tool: GuessableTool) -> Tables:
    return list(zip(("tool", f"tool {tool.name}"), PRIOR_PRECISIONS, strict=True))
