"""Acts out sessions in front of a pattern predictor, with ids that it has never seen."""

import json
import random
import string

from mcp_specproxy.calls import Call
from mcp_specproxy.context import CallEnded, CallStarted, ToolsListed, UserPrompt
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor

# The default scheduler launches a guess at a half-second tool from about here.
WORTH_LAUNCHING = 0.18
A_HANDFUL = 5
SERVER = "s"


def tool(name, /, *required, reads=True, **optional):
    """A parameter is a name, for a string; `optional` gives schemas, and may refine a required one."""
    properties = {parameter: {"type": "string"} for parameter in required} | optional
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


def result(value, failed=False):
    text = value if isinstance(value, str) else json.dumps(value)
    return {"content": [{"type": "text", "text": text}], "isError": failed}


class Agent:
    def __init__(self, tools, knowledge=None, seed=0, predictor=None):
        self.predictor = predictor or PatternPredictor(SERVER, knowledge or Knowledge())
        self.random = random.Random(seed)
        self.reads = frozenset(t["name"] for t in tools if t["annotations"]["readOnlyHint"])
        self.foreseen = []
        """For each read, whether it had been worth launching since the last write."""
        self.launched = 0
        self._held = set()
        self._now = self._calls = 0
        self.see(ToolsListed(tools, self.reads))

    def id(self):
        return f"{self.word()[:3]}{self.random.randrange(1000, 9999)}"

    def ids(self, count):
        return [self.id() for _ in range(count)]

    def word(self):
        return "".join(self.random.choices(string.ascii_lowercase, k=7))

    def see(self, context):
        self.predictor.observe(context)
        worth = {_spelling(guess.call) for guess in self.guesses() if not guess.depth}
        self.launched += len(worth - self._held)
        self._held |= worth

    def guesses(self):
        return [guess for guess in self.predictor.predict() if guess.probability >= WORTH_LAUNCHING]

    def prompt(self, text):
        self.see(UserPrompt(self._now, text))

    def start(self, name, /, server=SERVER, **arguments):
        call = Call(server, name, arguments)
        writes = server == SERVER and name not in self.reads
        if writes:
            self._held.clear()
        elif server == SERVER:
            self.foreseen.append(_spelling(call) in self._held)
            self._held.discard(_spelling(call))
        self._now, self._calls = self._now + 3, self._calls + 1
        self.predictor.observe(started := CallStarted(self._now, self._calls, call, writes))
        return started

    def call(self, name, answer="done", /, failed=False, **arguments):
        self.end(self.start(name, **arguments), answer, failed)

    def end(self, started, answer="done", failed=False):
        answer = answer if isinstance(answer, dict) and "content" in answer else result(answer, failed)
        self.see(CallEnded(self._now, started.call_id, started.call, answer))


def _spelling(call):
    return json.dumps([call.tool, call.arguments], sort_keys=True)


def taught(tools, habit, sessions=A_HANDFUL, knowledge=None):
    knowledge = knowledge or Knowledge()
    for seed in range(sessions):
        habit(agent := Agent(tools, knowledge, seed))
        agent.predictor.finish()
    return knowledge


def after_practice(tools, habit, sessions=A_HANDFUL):
    """The agent of one more session, on new values."""
    habit(agent := Agent(tools, taught(tools, habit, sessions), seed=1000))
    return agent
