"""The summary in words, for the terminal and the HTML report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table

from mcp_specproxy.reports.attached import Attached
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.model_return import ModelReturn
from mcp_specproxy.reports.summary import Advice, Breakdown, Resting, Summary

MAX_ROWS = 12
REASONS = {
    "not_guessed": "no predictor guessed it",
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


def explain_reason(outcome: str) -> str:
    return REASONS.get(outcome, outcome)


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


COLUMNS: dict[str, Callable[[Figures], str]] = {
    "calls": lambda figures: str(figures.calls),
    "hits": lambda figures: f"{figures.hits} ({figures.hit_rate:.0%})" if figures.eligible else "-",
    "net saved": lambda figures: duration(figures.net_saved_s),
    "unused": lambda figures: str(figures.unused),
    "wasted": lambda figures: duration(figures.wasted_s),
    "money": lambda figures: f"{figures.money:.4f}" if figures.money else "-",
}


def headline(figures: Figures, *, shadow: bool) -> list[str]:
    """The sentences that open a summary: time saved, hits, waste and money."""
    saved = "Shadow mode, which launches nothing, would have saved" if shadow else "Saved"
    lines = [
        f"{saved} {duration(figures.net_saved_s)} net: {duration(figures.saved_s)} of waiting, "
        f"less {duration(figures.slowed_s)} by which real calls were slowed.",
        f"Hits: {figures.hits} of {figures.eligible} calls that may run ahead, of {figures.calls} in all.",
        f"Waste: {figures.unused} unused of {figures.launched} launched, "
        f"{duration(figures.wasted_s)} of upstream time.",
    ]
    attached = figures.attachments
    if attached.given.replies:
        lines.append(
            f"Attached: results to {attached.given.replies} replies, about {attached.tokens} tokens, for "
            f"{duration(attached.waited_s)} of that slowing. {attached.given.turns} turns asked all the same."
        )
        lines.append(_turns_skipped(attached))
    if figures.lossy_hits:
        lines.append(f"Lossy: {figures.lossy_hits} hits answered a similar call, under a fuzzy rule.")
    if figures.money or figures.tokens:
        lines.append(
            f"Money: {figures.wasted_cost:.4f} on unused calls, "
            f"and {figures.model_cost:.4f} on {figures.model_requests} requests to the model predictor "
            f"({figures.tokens} tokens)."
        )
    return lines


def _turns_skipped(attached: Attached) -> str:
    controls = attached.withheld.replies
    skipped = attached.skipped
    if skipped is None:
        return f"Turns skipped: not known until more have been withheld ({controls} so far)."
    return (
        f"Turns skipped: {skipped.turns:.0f} ± {skipped.margin:.0f}, about {duration(skipped.seconds)} "
        f"more saved, judging by {controls} replies from which results were withheld."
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


def advice_heading(advice: Advice) -> str:
    calls = "calls" if advice.calls > 1 else "call"
    return (
        f"The change that would save the most, about {duration(advice.saves_s)} "
        f"over {advice.calls} {calls}, {advice.condition}:"
    )


def print_summary(summary: Summary) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not summary.real.servers and not summary.shadow.servers:
        start = "specproxy install --client claude-code --scope project --checks"
        console.print(f"No calls have been recorded. To begin: {start}", soft_wrap=True)
    if summary.real.servers:
        _print_breakdown(console, summary.real, shadow=False)
    if summary.shadow.servers:
        _print_breakdown(console, summary.shadow, shadow=True)
    _print_commands(console, summary)
    if summary.resting:
        console.print(printable(resting_line(summary.resting)), soft_wrap=True)
    if summary.model:
        verdict, fix = model_verdict(summary.model)
        console.print(f"Model: {verdict}." + (f"\n  fix: {fix}" if fix else ""), soft_wrap=True)
    for tool in summary.distrusted:
        name = tool.tool if tool.tool.startswith("`") else f"{tool.server} {tool.tool}"
        console.print(printable(f"Not served ahead: {name}: {tool.why}."), soft_wrap=True)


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


def _table(subject: str, columns: Iterable[str]) -> Table:
    figures = [Column(name, justify="right") for name in columns]
    return Table(Column(subject, overflow="fold"), *figures, box=None, pad_edge=False)


def _print_commands(console: Console, summary: Summary) -> None:
    if summary.commands:
        columns = {name: cell for name, cell in COLUMNS.items() if name != "money"}
        table = _table("shell command", columns)
        for command, figures in sorted(summary.commands.items(), key=lambda item: -item[1].calls)[:MAX_ROWS]:
            table.add_row(printable(command), *(cell(figures) for cell in columns.values()))
        console.print(table, "")
    if summary.causes:
        console.print("The latest misses", style="bold")
    for cause in summary.causes[-MAX_ROWS:]:
        why = ": ".join(filter(None, (explain_reason(cause.miss), cause.detail)))
        lines = [f"{cause.calls:>7}  {cause.call}", f"{'':9}cause: {why}"]
        if cause.fix:
            lines.append(f"{'':9}fix: {cause.fix}")
        console.print(*map(printable, lines), sep="\n", soft_wrap=True)


def _print_breakdown(console: Console, breakdown: Breakdown, *, shadow: bool) -> None:
    console.print("\n".join(headline(breakdown.total, shadow=shadow)), end="\n\n", soft_wrap=True)
    table = _table("server and tool", COLUMNS)
    for server, figures in breakdown.servers.items():
        table.add_row(printable(server), *(cell(figures) for cell in COLUMNS.values()), style="bold")
        tools = breakdown.tools_of(server)
        if list(tools) == [server]:
            continue
        for tool, tool_figures in tools.items():
            table.add_row(f"  {printable(tool)}", *(cell(tool_figures) for cell in COLUMNS.values()))
    console.print(table, "")
    _print_reasons(console, "Why calls missed", breakdown.total.misses)
    _print_reasons(console, "Why speculations went unused", breakdown.total.losses)
    if breakdown.advice:
        console.print(advice_heading(breakdown.advice), soft_wrap=True)
        console.print(f"  {printable(breakdown.advice.setting)}\n", soft_wrap=True)


def _print_reasons(console: Console, title: str, counts: Counter[str]) -> None:
    if counts:
        console.print(title, style="bold")
        for reason, count in counts.most_common():
            console.print(f"{count:>7}  {reason:<14}{explain_reason(reason)}", soft_wrap=True)
        console.print()
