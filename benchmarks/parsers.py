"""Fuzzes everything that reads a peer's text or schema, with processor time and memory as the oracle.

Each input repeats a few random pieces, which is what makes a parser backtrack. It is compared with prose of
the same size, and with itself at a quarter of the size. Exits with status 1 if one is costly and grows faster
than its size.

python -m benchmarks.parsers [--seconds 5] [--seed 0] [--only WORD]
"""

import argparse
import json
import random
import sys
import time
import tracemalloc
from contextlib import suppress

from mcp_specproxy.calls import Call, Guess, Reply
from mcp_specproxy.clients.editing import jsonc
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.context import CallEnded, CallStarted, ToolsListed, UserPrompt
from mcp_specproxy.engine.rate_limits import wait_asked
from mcp_specproxy.errors import UserError
from mcp_specproxy.gateway.front.http import HttpError
from mcp_specproxy.gateway.front.limits import check_nesting
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.model.answers import calls_in
from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.digest import digest
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.redaction import Redactor
from mcp_specproxy.sandboxed.history import same_ending
from mcp_specproxy.wire.http import headers
from mcp_specproxy.wire.http.sse import EventReader
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.meta_keys import MetaKeys
from specproxy_canonicalizers import Canonicalizer, EntityIndex
from specproxy_canonicalizers.sql import layout, reads

SIZES = (2_000, 8_000, 18_000, 30_000, 200_000)
# Four times the size may take four times as long, and some more for noise. A quadratic cost takes sixteen.
MOST_GROWTH = 9
NEGLIGIBLE_S = 0.1
NEGLIGIBLE_BYTES = 100 * 2**20

OPENINGS = [
    "",
    "",
    "[{'a': '",
    '{"a":"',
    "[",
    "select ",
    "select 1 from t ",
    "http://",
    "http://a/",
    "a|b\n",
    "/",
]
PIECES = [
    *"a A 1 . / \\ ' \" ( ) [ ] { } , : - _ * ` @ = & ? % # | + ; $ ~ < é".split(),  # noqa: SIM905
    *(
        " ",
        "\n",
        "\t",
        "\r",
        "\\'",
        '\\"',
        "a(",
        "a.",
        "a-",
        "/*",
        "*/",
        "--",
        "${a:-",
        "://",
        "%2e",
        "**",
        "./",
    ),
    *(
        "join u ",
        "(select ",
        "case when ",
        "not ",
        "array[",
        "interval ",
        "cast(",
        " in (",
        "with a as (",
        "date ",
    ),
    *("token", "reset", "--password ", '"value":', "eyJ", "sk-", "-----BEGIN PRIVATE KEY-----", "-----END "),
    *("data:", '{"tool":', "exit code", "skipped", "retry after", "rate limit", "May 1", "a: ", "=?base64?"),
]
STRING = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


def result(text):
    return {"content": [{"type": "text", "text": text}], "isError": False}


def tools(schema=STRING):
    return [{"name": "t", "inputSchema": schema}]


def predict(*, schema=STRING, prompt="", argument="x", text="a1"):
    predictor = PatternPredictor("s", Knowledge())
    call = Call("s", "t", {"a": argument})
    events = [UserPrompt(0, prompt), CallStarted(1, 1, call, False), CallEnded(2, 1, call, result(text))]
    for context in [ToolsListed(tools(schema), frozenset("t")), *events]:
        predictor.observe(context)
    predictor.predict()


def judge(argument, rule="full", schema=STRING):
    reads.why_not_a_read.cache_clear()
    policy = Policy("s", ServerSettings(tools={"t": rule}), tools(schema))
    call = Call("s", "t", {"a": argument})
    policy.decide(call)
    policy.candidates([Guess(call, 1, "fuzzer")])


def make_keys(text):
    layout.plain_layout.cache_clear()
    layout.portable_layout.cache_clear()
    for rule in KEY_RULES:
        Canonicalizer(STRING, {"a": rule}, "/").key({"a": text})


def relay(text):
    for raw in (text, json.dumps({"id": "x", "x": "x", "result": text})):
        message = Message.parse(raw.encode())
        if message.is_reply:
            message.with_id(1)
    with suppress(HttpError):
        check_nesting(text.encode(), 128)
    headers.decode(headers.encode(text))
    MetaKeys().lasting({text: 1, "k": text}, is_call=True)


def read_events(text):
    reader = EventReader()
    data = text.encode()
    for start in range(0, len(data), 100):
        list(reader.feed(data[start : start + 100]))


def read_config(text):
    with suppress(ValueError, RecursionError):
        jsonc.loads(text)
    with suppress(UserError):
        expand(text, {})


def find_entities(text):
    index = EntityIndex()
    index.observe([text, {"id": 1, "name": text[:200]}])
    index.mentions(text)
    index.link(text)


def match_loosely(text):
    keys = Canonicalizer(STRING, {"a": "fuzzy"})
    keys.similarity(keys.key({"a": text}), keys.key({"a": f"{text} a"}))


def use_schema(schema):
    nested = "x"
    for _ in range(30):
        nested = {"a": nested, "b": [{}] * 2}
    judge(nested, schema=schema)
    judge([{}] * 5000, schema=schema)
    predict(schema=schema)
    PromptCatalog(ToolsListed(tools(schema), frozenset("t")), Redactor())
    headers.Mirror().learn(Message.of(id=1, result={"tools": tools(schema)}))


KEY_RULES = ["url", "path", "uuid", "datetime", "whitespace", "sql", {"sql": "postgres"}]
TEXT_READERS = {
    "a result, for patterns": lambda text: predict(text=text),
    "a prompt, for patterns": lambda text: predict(prompt=text),
    "an argument, for patterns": lambda text: predict(argument=text),
    "a guess's addresses": judge,
    "key rules": make_keys,
    "fuzzy keys": match_loosely,
    "entities": find_entities,
    "the sql condition": lambda text: judge(text, {"mode": "never", "when": {"a": {"sql": "read"}}}),
    "other conditions": lambda text: [
        judge(text, {"mode": "never", "when": {"a": {test: "*a*a*b"}}})
        for test in ("command", "path", "host")
    ],
    "a user's regex": lambda text: judge(text, {"mode": "never", "when": {"a": {"regex": "(.|a|..)*!"}}}),
    "redaction": lambda text: digest(text, 50_000, Redactor()),
    "a model's answer": lambda text: list(calls_in(text)),
    "an error": lambda text: wait_asked(Reply(result(text) | {"isError": True}), Call("s", "t", {"a": text})),
    "a test report": lambda text: same_ending(
        result(text) | {"isError": True}, result(text) | {"isError": True}
    ),
    "messages and headers": relay,
    "server-sent events": read_events,
    "config files": read_config,
}


def random_text(draw):
    """A function from a size to a text of that size."""
    opening = draw.choice(OPENINGS)
    unit = "".join(draw.choices(PIECES, k=draw.randint(1, 3)))
    ending = draw.choice(["", "", *PIECES])
    return lambda size: opening + unit * (size // len(unit)) + ending


def random_schema(draw):
    """A function from a size to a schema whose definitions refer to each other."""
    keywords = draw.sample(["allOf", "anyOf", "oneOf", "properties", "items", "default", "more"], k=3)
    steps = [draw.choice([0, 1, 1, 1, 2]) for _ in range(2)]
    wraps = draw.random() < 0.5

    def make(size):
        count = max(2, size // 200)

        def definition(number):
            targets = [(number + step) % count if wraps else min(number + step, count) for step in steps]
            one, other = ({"$ref": f"#/$defs/d{target}"} for target in targets)
            parts = {
                "properties": {"properties": {"a": {"allOf": [one, other]}, "b": other | {"default": [{}]}}},
                "items": {"items": one},
                "default": {"default": {}},
                "more": {"unevaluatedProperties": False, "pattern": "(x*)*y", "uniqueItems": True},
            }
            return {name: part for k in keywords for name, part in parts.get(k, {k: [one, other]}).items()}

        definitions = {f"d{number}": definition(number) for number in range(count)} | {f"d{count}": {}}
        return {"properties": {"a": {"$ref": "#/$defs/d0"}}, "required": ["a"], "$defs": definitions}

    return make


def seconds(reader, given):
    started = time.thread_time()
    reader(given)
    return time.thread_time() - started


def peak_bytes(reader, given):
    tracemalloc.start()
    reader(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def fuzz(name, reader, source, plain, options):
    draw = random.Random(options.seed)
    worst = []
    tried = 0
    reader(plain(100))
    until = time.monotonic() + options.seconds
    while time.monotonic() < until:
        make = source(draw)
        size = draw.choice(SIZES)
        tried = tried + 1
        worst = sorted([*worst, (seconds(reader, make(size)), tried, make, size)])[-5:]
    holds = True
    for took, _, make, size in worst:
        growth = took / max(seconds(reader, make(size // 4)), 1e-6)
        peak = peak_bytes(reader, make(size))
        if (took > NEGLIGIBLE_S and growth > MOST_GROWTH) or peak > NEGLIGIBLE_BYTES:
            holds = False
            print(f"  too costly at {size}: {took:.2f} s, {peak >> 20} MiB: {json.dumps(make(60))[:300]}")
    against_plain = took / max(seconds(reader, plain(size)), 1e-6)
    print(
        f"{name}: {tried} inputs; the worst takes {took * 1000:.0f} ms and {peak >> 10} KiB, "
        f"{against_plain:.0f}x a plain one, and {growth:.1f}x a quarter of it",
        flush=True,
    )
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    runs = [
        *(
            (name, reader, random_text, lambda n: "plain word " * (n // 11))
            for name, reader in TEXT_READERS.items()
        ),
        ("schemas", use_schema, random_schema, lambda size: STRING),
    ]
    return not all([fuzz(*run, options) for run in runs if options.only in run[0]])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
