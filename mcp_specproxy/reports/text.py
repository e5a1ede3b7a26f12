"""The summary in words, for the terminal and the HTML report."""

from collections.abc import Callable, Sequence

from mcp_specproxy.reports.advice import MIN_ADVICE_S
from mcp_specproxy.reports.attached import Attached
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.model_return import ModelReturn
from mcp_specproxy.reports.summary import Breakdown, Cause, Resting, Summary

NEVER_ASKED_FOR = "never asked for"
# Less than this is not worth a line of its own.
NOTICED_S = 0.05
REASONS = {
    "not_guessed": "not guessed",
    "guarded": "it is kept from running ahead",
    "unchanged": "nothing had been edited since its last run",
    "unfit": "the run ahead did not suit the command's line, or the call's context",
    "policy": "policy does not let this call run ahead",
    "expired": "its result had outlived the TTL",
    "barrier": "a write came between",
    "typing": "the user spoke in between, and may have acted",
    "unseen": "the pause was long enough to hide an action that the proxy cannot see",
    "repeat": "the same call was made before, so it asks for news",
    "late_write": "a recent write may not have taken effect yet",
    "budget": "a budget had no room",
    "probation": "it was checked against the real call",
    "distrusted": "the tool has failed probation",
    "stale": "what it depends on had changed",
    "failed": "the speculation failed",
    "needs_input": "the tool asked for input",
    "timeout": "the speculation ran too long",
    "evicted": "likelier results needed the room",
    "pruned": "it had become unlikely, and was given up",
    "late": "the real call came before the speculation had a head start",
    "prepared": "a dry run or warm-up, which is never served",
    "cancelled": "the client cancelled the call",
    "tools_changed": "the server's tools changed",
    "paused": "speculation was paused",
    "closed": "the session ended",
    "attached": "its result was shown to the model",
    "pending": "still running or held, or its proxy was killed",
    "not_worth": "guessed, but too unlikely or too quick to be worth running",
    "busy": "too many speculations were running",
    "load": "the server was slowing down",
    "rate_limit": "the server's rate limit",
    "serial": "the server takes one call at a time",
}
# Where the reason reads otherwise for a guess than for a call.
LOSSES = {
    "closed": NEVER_ASKED_FOR,
    "expired": "not asked for within the TTL",
    "barrier": "not asked for before a write",
    "typing": "not asked for before the user spoke",
    "unseen": "not asked for before a pause that could hide an action",
    "stale": "not asked for before what it depends on changed",
    "cancelled": "it made way for a real call, or its call was cancelled",
    "pending": "not asked for so far",
}


def explain_miss(outcome: str) -> str:
    return REASONS.get(outcome, outcome)


def explain_loss(outcome: str) -> str:
    return LOSSES.get(outcome) or explain_miss(outcome)


def explain_cause(cause: Cause) -> str:
    return ": ".join(filter(None, (explain_miss(cause.miss), cause.detail)))


def printable(text: str) -> str:
    """Escape control characters, so that a peer's text cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def duration(seconds: float) -> str:
    """Seconds as text in a fitting unit, such as `350 ms` or `2.5 min`."""
    size = abs(seconds)
    if size < 1:
        return f"{round(1000 * seconds)} ms"
    if size < 120:
        return f"{seconds:.1f} s"
    if size < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def exact(seconds: float) -> str:
    """Seconds in one unit, so that a column of them can be added up."""
    return f"{seconds:z,.2f} s"


_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "calls": lambda figures: str(figures.calls),
    "hits": lambda figures: f"{figures.hits} of {figures.eligible}" if figures.eligible else "-",
    "net saved": lambda figures: exact(figures.net_saved_s),
    "unused": lambda figures: str(figures.unused),
    "wasted": lambda figures: exact(figures.wasted_s),
    "money": lambda figures: f"{figures.money:.4f}" if figures.money else "-",
}


def columns_for(total: Figures) -> dict[str, Callable[[Figures], str]]:
    """The columns of a table with this total, each with the way to write its cells."""
    return {name: cell for name, cell in _COLUMNS.items() if name != "money" or total.money}


def server_label(server: str, figures: Figures) -> str:
    """A server that has cost time without a call or a guess has only taken the hooks' reports."""
    return server if figures.calls or figures.launched or figures.model_requests else f"{server} (hooks)"


def parts_of(breakdown: Breakdown, server: str) -> dict[str, Figures]:
    """The rows that add up to a server's. There are none if one would only repeat it."""
    tools = breakdown.tools_of(server)
    if tools.keys() <= {server} or tools.keys() == {""}:
        return {}
    rest = tools.pop("", None)
    return tools | ({"(hooks, model and other waits)": rest} if rest else {})


def headline(figures: Figures, *, shadow: bool) -> list[str]:
    """The sentences that open a summary: time saved, hits, waste and money."""
    verb = "Saved" if figures.net_saved_s >= 0 else "Lost"
    if shadow:
        verb = f"Shadow mode, which launches nothing, would have {verb.lower()}"
    lines = [
        f"{verb} {duration(abs(figures.net_saved_s))} net: {duration(figures.saved_s)} less waiting, "
        f"against {duration(figures.slowed_s)} that the proxy added.",
        f"Hits: {figures.hits} of {figures.eligible} calls that may run ahead, of {figures.calls} in all.",
        f"Waste: {figures.unused} unused of {figures.launched} guesses, "
        f"{duration(figures.wasted_s)} of upstream time.",
    ]
    if figures.unsure_s >= NOTICED_S:
        lines.append(
            f"Not known: up to {duration(figures.unsure_s)} more, which could not be timed or checked."
        )
    attached = figures.attachments
    if attached.given.replies:
        lines.append(
            f"Attached: about {attached.tokens} tokens to {attached.given.replies} replies, for an estimated "
            f"{duration(attached.saved_s)} of that saving."
        )
    if figures.lossy_hits:
        lines.append(f"Lossy: {figures.lossy_hits} hits answered a similar call, under a fuzzy rule.")
    if figures.money or figures.tokens:
        lines.append(
            f"Money: {figures.wasted_cost:.4f} on unused calls, "
            f"and {figures.model_cost:.4f} on {figures.model_requests} requests to the model predictor "
            f"({figures.tokens} tokens)."
        )
    return lines


def attachments_check(attached: Attached) -> str | None:
    """What the withheld results alone say of the saving."""
    if not attached.given.replies:
        return None
    controls = attached.withheld.replies
    held = f"Replies were held for {duration(attached.waited_s)}; {attached.given.turns} turns asked again."
    skipped = attached.skipped
    if skipped is None:
        return f"{held} Too few have been withheld ({controls}) to check the estimate."
    return (
        f"{held} By the {controls} withheld alone, they skipped {skipped.turns:.0f} ± {skipped.margin:.0f} "
        f"turns, with {duration(skipped.seconds)} of the model's time."
    )


def model_verdict(model: ModelReturn) -> tuple[str, str | None]:
    """Whether the model is worth asking, with the figures; and what to do if it is not."""
    figures = (
        f"{model.requests} requests ({model.tokens} tokens, cost {model.cost:.4f}) gave {model.hits} hits, "
        f"which hid {duration(model.hidden_s)}, and {model.unused} unused speculations"
    )
    match model.verdict:
        case "too_late":
            late = (
                f"{model.late} of {model.late + model.answered} were overtaken by the next call or timed out"
            )
            fix = "use a faster model or a GPU, lower `speculator.calls`, or remove `speculator`"
            return f"its answers come too late: {late}; {figures}", fix
        case "does_not_pay":
            return f"it does not pay for its tokens: {figures}", "try another model, or remove `speculator`"
        case "pays":
            return f"it pays for its tokens: {figures}", None
    return f"too few requests to judge it: {figures}", None


def costliest_miss(summary: Summary) -> str | None:
    """The miss with a known cause that has cost the most."""
    current = (cause for cause in summary.causes if not cause.is_past)
    cause = max(current, key=lambda cause: cause.missed_s, default=None)
    if cause is None:
        return None
    how_often = "once" if cause.calls == 1 else f"{cause.calls} times"
    return f"Missed {how_often}: {cause.call}: {explain_cause(cause)}."


def next_step(summary: Summary) -> tuple[str, str] | None:
    """The one thing to do, if there is any: why, and then what."""
    steps = []
    if advice := summary.real.advice or summary.shadow.advice:
        why = f"to save about {duration(advice.saves_s)}, {advice.condition}, add this to the config:"
        steps.append((advice.saves_s, why, advice.setting))
    for cause in summary.causes:
        if cause.fix and not cause.is_past and (cause.miss == "guarded" or cause.missed_s >= MIN_ADVICE_S):
            steps.append((cause.missed_s, f"to let {cause.call} run ahead:", cause.fix))
    if summary.model and (fix := model_verdict(summary.model)[1]):
        return "to stop paying for the model in vain:", fix
    return max(steps)[1:] if steps else None


def resting_line(resting: Sequence[Resting]) -> str:
    parts = [
        f"{f'`{checks.command}`' if checks.command else 'all checks'} in {checks.project} "
        f"(saved {duration(checks.saved_s)}, wasted {duration(checks.wasted_s)}; "
        f"tried again after {checks.retry_after_runs} more runs)"
        for checks in resting
    ]
    return f"Stopped, since running ahead did not pay: {', '.join(parts)}."


def status_line(figures: Figures) -> str:
    """The totals in one short line."""
    return (
        f"specproxy: saved {duration(figures.net_saved_s)}, {figures.hits} of {figures.eligible} hit, "
        f"wasted {duration(figures.wasted_s)}"
    )
