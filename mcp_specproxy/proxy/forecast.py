"""What the engine expects and holds, as hints for an inference engine."""

from dataclasses import dataclass

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.core.core import Core
from mcp_specproxy.engine.freshness import can_go_stale
from mcp_specproxy.engine.pool import SpeculationPool
from mcp_specproxy.engine.states import RealCall, SpeculativeCall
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


async def held_results(core: Core) -> list[HeldResult]:
    """The results that could be served now with no promotion, no witness and no probation."""
    await core.driver.synchronize()
    for speculation, launched in list(core.speculations.launched.items()):
        if launched.topics:
            await core.speculations.drop_if_stale(speculation)
    pool = core.engine.pool
    if pool.suspended:
        return []
    held = []
    for speculation in pool.unclaimed.values():
        is_plain_read = speculation.decision.mode == "full" and not speculation.decision.witness
        if speculation.result is not None and is_plain_read and _would_be_served(pool, now(), speculation):
            call = speculation.allowed.guess.call
            expires = pool.deadline_of(speculation)
            held.append(HeldResult(speculation.id, call, speculation.result, speculation.size, expires))
    return held


def forecast(core: Core) -> JsonObject:
    """The calls in flight and the likely next ones. A time is None until the tool has been seen to run."""
    pool = core.engine.pool
    at = now()
    request_ids = core.calls.client_ids()
    likeliest = sorted(pool.guesses.current().values(), key=lambda allowed: -allowed.guess.probability)
    return {
        "running": [_running(pool, at, real, request_ids.get(real.id)) for real in pool.real_calls.values()],
        "next": [_next(pool, at, allowed) for allowed in likeliest[:MAX_NEXT_CALLS]],
    }


def _running(pool: SpeculationPool, at: float, real: RealCall, request_id: str | int | None) -> JsonObject:
    started = real.speculation.started if real.speculation and real.miss is None else real.started
    timings = pool.record.timings
    subject = real.decision.subject
    return {
        "request_id": request_id,
        "tool": real.call.tool,
        "elapsed_s": _rounded(at - started),
        "expected_s": _rounded(timings.measured(subject)),
        "longest_s": _rounded(max(timings.durations.get(subject, ()), default=None)),
    }


def _next(pool: SpeculationPool, at: float, allowed: AllowedGuess) -> JsonObject:
    expected = pool.record.timings.measured(allowed.decision.subject)
    wait = expected
    speculation = pool.unclaimed.get(allowed.decision.key)
    if speculation and _would_be_served(pool, at, speculation):
        if speculation.ended is not None:
            wait = 0.0
        elif expected is not None:
            wait = max(0.0, speculation.started + expected - at)
    return {
        "tool": allowed.guess.call.tool,
        "arguments": allowed.guess.call.arguments,
        "probability": _rounded(allowed.guess.probability),
        "expected_s": _rounded(expected),
        "wait_s": _rounded(wait),
    }


def _would_be_served(pool: SpeculationPool, at: float, speculation: SpeculativeCall) -> bool:
    decision = speculation.decision
    if can_go_stale(speculation) and pool.freshness.doubt_about_moment(at):
        return False
    return decision.eligible and not pool.probation.must_compare(at, decision, speculation.age(at), recheck=0)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
