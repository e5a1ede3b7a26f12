"""What the engine expects and holds, as hints for an inference engine."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.freshness import can_go_stale
from mcp_specproxy.engine.states import RealCall, Speculation
from mcp_specproxy.policy.decision import AllowedGuess

MAX_NEXT_CALLS = 16


@dataclass(frozen=True, slots=True)
class HeldResult:
    """The result of a finished speculation that no real call has claimed."""

    id: int
    call: Call
    result: JsonObject
    size: int
    expires: float


def held_results(engine: Engine, now: float) -> list[HeldResult]:
    """The results that could be served now with no promotion, no witness and no probation."""
    return [
        HeldResult(one.id, one.allowed.guess.call, one.result, one.size, engine.deadline_of(one))
        for one in ([] if engine.suspended else engine.speculations.values())
        if one.result is not None
        and not one.claim
        and one.decision.mode == "full"
        and not one.decision.witness
        if _would_be_served(engine, now, one)
    ]


def forecast(engine: Engine, now: float, request_ids: Mapping[int, str | int]) -> JsonObject:
    """The calls in flight and the likely next ones. A time is None until the tool has been seen to run."""
    held = {one.decision.key: one for one in engine.speculations.values() if one.claim is None}
    likeliest = sorted(engine.guesses.current().values(), key=lambda allowed: -allowed.guess.probability)
    return {
        "running": [
            _running(engine, now, real, request_ids.get(real.id)) for real in engine.real_calls.values()
        ],
        "next": [_next(engine, now, one, held.get(one.decision.key)) for one in likeliest[:MAX_NEXT_CALLS]],
    }


def _running(engine: Engine, now: float, real: RealCall, request_id: str | int | None) -> JsonObject:
    started = real.speculation.started if real.speculation and real.miss is None else real.started
    timings = engine.scheduler.timings
    subject = real.decision.subject
    return {
        "request_id": request_id,
        "tool": real.call.tool,
        "elapsed_s": _rounded(now - started),
        "expected_s": _rounded(timings.measured(subject)),
        "longest_s": _rounded(max(timings.durations.get(subject, ()), default=None)),
    }


def _next(engine: Engine, now: float, allowed: AllowedGuess, speculation: Speculation | None) -> JsonObject:
    wait = expected = engine.scheduler.timings.measured(allowed.decision.subject)
    if speculation and _would_be_served(engine, now, speculation):
        if speculation.ended is not None:
            wait = 0.0
        elif expected is not None:
            wait = max(0.0, speculation.started + expected - now)
    return {
        "tool": allowed.guess.call.tool,
        "arguments": allowed.guess.call.arguments,
        "probability": _rounded(allowed.guess.probability),
        "expected_s": _rounded(expected),
        "wait_s": _rounded(wait),
    }


def _would_be_served(engine: Engine, now: float, speculation: Speculation) -> bool:
    decision = speculation.decision
    if can_go_stale(speculation) and engine.freshness.doubt_about_moment(now):
        return False
    return decision.eligible and not engine.probation.must_check(
        now, decision, speculation.age(now), recheck=0
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
