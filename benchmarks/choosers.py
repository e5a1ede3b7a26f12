"""Whether a small embedding model or reranker can choose among the patterns' close candidates.

    uv run --with sentence-transformers python benchmarks/choosers.py TRACES [--folds 3]

TRACES and --folds are as for hit_rates.py. Each chooser takes a language model's place in a replay,
wherever that would be offered a choice, and is assumed to take no time.
"""

import time
from collections import Counter
from functools import cache, partial
from statistics import median

import numpy
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from benchmarks.hit_rates import SERVER
from benchmarks.model_speculator import parser_for, print_table, replayed, workloads
from mcp_specproxy.calls import Guess, texts_in
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.context import CallStarted, Prediction, ToolsListed, UserPrompt
from mcp_specproxy.predict.model.catalog import Catalog
from mcp_specproxy.predict.model.choice import is_sure
from mcp_specproxy.predict.model.prompt import Moment, Question, View
from mcp_specproxy.predict.model.reader import SessionReader
from mcp_specproxy.redaction import Redactor

EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PROMPT_CHARS = 500
# An id says nothing by itself, so a candidate is described with this much of the text on each side of it.
NEARBY_CHARS = 80
MAX_DESCRIPTION_CHARS = 300


def embedding():
    model = SentenceTransformer(EMBEDDING, device="cpu")
    embed = cache(lambda text: model.encode(text, normalize_embeddings=True))
    return lambda prompt, texts: [embed(prompt) @ embed(text) for text in texts]


def reranker():
    model = CrossEncoder(RERANKER, device="cpu")
    return lambda prompt, texts: model.predict([(prompt, text) for text in texts])


def described(call, session):
    places = [(session.rfind(value), len(value)) for value in texts_in(call.arguments)]
    nearby = [session[max(0, at - NEARBY_CHARS) : at + size + NEARBY_CHARS] for at, size in places if at >= 0]
    return " ".join([call.tool.replace("_", " "), *nearby])[:MAX_DESCRIPTION_CHARS]


class Chooser:
    """Picks the candidate that `score` finds closest to the latest prompt, and counts who was right."""

    name = "model"

    def __init__(self, score, policy, outcomes, right, seconds):
        self._score, self._policy, self._right, self._seconds = score, policy, right, seconds
        self._redact, self._prompt, self._offered = Redactor(), "", None
        view = View(SERVER, SpeculatorSettings(provider="openai", model="none"), self._redact)
        self.reader = SessionReader(SERVER, [view], outcomes)

    def observe(self, context):
        self.reader.receive(context)
        match context:
            case ToolsListed():
                self._catalog = Catalog(context, self._redact)
            case UserPrompt():
                self._prompt = context.text[:PROMPT_CHARS]
            case CallStarted() if self._offered:
                (options, pick), self._offered = self._offered, None
                keys = [self._policy.decide(call).key for call in options]
                if (key := self._policy.decide(context.call).key) in keys:
                    self._right.update(choices=1, first=key == keys[0], pick=key == keys[pick])
                    self._right["chance"] += 1 / len(keys)

    def consider(self, standing, effort):
        self._standing = standing

    def ask(self):
        if is_sure(standing := self._standing):
            return None
        [turns] = self.reader.catch_up()
        question = Question.build(self._catalog, turns, Moment.THINKING, 1)
        question = question.as_choice(self._catalog, standing, self._redact)
        if not question.options:
            return None
        session, began = "\n".join(turn.text for turn in turns), time.thread_time()
        pick = numpy.argmax(
            self._score(self._prompt, [described(call, session) for call in question.options])
        )
        self._seconds.append(time.thread_time() - began)
        self._offered = question.options, pick
        answer = self.reader.parse_answer(str(pick + 1), 1, question, "new")
        rated = self.reader.rate([answer], self.reader.bases(standing))
        return Prediction([Guess(call, probability, self.name) for call, probability in rated]), 0.0


def row(name, score, cases, trained):
    right, seconds, totals = Counter(), [], [Counter(), Counter()]

    def play(outcomes, replay, session):
        chooser = Chooser(score, replay.subject.policy, outcomes, right, seconds)
        replay.play(session, slow=chooser)
        chooser.reader.finish()

    for workload in cases:
        both = replayed(workload, trained, partial(play, {}))
        for total, report in zip(totals, (alone(workload, trained), both), strict=True):
            total.update({field: report[field] for field in ("hits", "unused", "eligible")})
    return [
        name,
        "trained" if trained else "empty",
        *(f"{right[who]:.0f}" for who in ("choices", "pick", "first", "chance")),
        str(totals[0]["eligible"]),
        *(f"{total['hits']} ({total['unused'] / total['eligible']:.2f})" for total in totals),
        f"{1000 * median(seconds):.0f}",
    ]


alone = cache(replayed)


def main():
    torch.set_num_threads(1)
    cases = workloads(parser_for(__doc__).parse_args())
    headings = "Chooser,Store,Choices,Right,Patterns' first,Chance,Reads,Patterns,+ chooser,Median ms"
    print("Choices count where the next call was on offer. Hits (unused speculations per read).\n")
    rows = (row(load.__name__, load(), cases, t) for load in (embedding, reranker) for t in (True, False))
    print_table(headings.split(","), rows)


if __name__ == "__main__":
    main()
