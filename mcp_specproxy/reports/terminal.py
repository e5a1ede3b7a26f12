"""What `stats` prints: one screen, and with `--details` the tables behind it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mcp_specproxy.reports import text
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.summary import Breakdown, Summary
from mcp_specproxy.reports.text import printable

MAX_SERVERS = 8
MAX_ROWS = 12


def print_summary(summary: Summary, *, details: bool, is_paused: bool) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for part in _parts(summary, details, is_paused):
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
        else:
            console.print(part, soft_wrap=isinstance(part, Text))


def _parts(summary: Summary, details: bool, is_paused: bool) -> Iterator[RenderableType]:
    for breakdown, shadow in (summary.real, False), (summary.shadow, True):
        if breakdown.servers:
            verdict, *rest = text.headline(breakdown.total, shadow=shadow)
            yield Text(verdict, style="bold")
            yield from (*rest, "")
            yield from _details(breakdown) if details else (_servers(breakdown), "")
    if details:
        yield from _commands(summary)
    elif miss := text.costliest_miss(summary):
        yield miss
    if summary.resting:
        yield text.resting_line(summary.resting if details else summary.resting[:1])
    if summary.model:
        yield f"Model: {text.model_verdict(summary.model)[0]}."
    if is_paused:
        yield "To do: nothing runs ahead until you run `specproxy resume`."
    elif step := text.next_step(summary):
        yield f"To do: {step[0]}"
        yield f"  {step[1]}"
    if not details:
        yield Text("Each tool and miss: specproxy stats --details", style="dim")


def _table(subject: str, rows: Iterable[tuple[str, Figures, str]], total: Figures) -> Table:
    """A table with a line for each row's name, figures and style."""
    columns = text.columns_for(total)
    figures = [Column(name, justify="right", no_wrap=True) for name in columns]
    table = Table(Column(subject, overflow="fold"), *figures, box=None, pad_edge=False)
    for name, row, style in rows:
        table.add_row(printable(name), *(cell(row) for cell in columns.values()), style=style)
    return table


def _servers(breakdown: Breakdown) -> Table:
    busiest = sorted(breakdown.servers.items(), key=lambda item: -item[1].calls)
    rows = [(text.server_label(name, figures), figures, "") for name, figures in busiest[:MAX_SERVERS]]
    if others := dict(busiest[MAX_SERVERS:]):
        rows.append((f"{len(others)} more", breakdown.of_servers(others), ""))
    return _table("server", rows, breakdown.total)


def _details(breakdown: Breakdown) -> Iterator[RenderableType]:
    rows = []
    for server, figures in breakdown.servers.items():
        rows.append((text.server_label(server, figures), figures, "bold"))
        rows += [(f"  {tool}", its, "") for tool, its in text.parts_of(breakdown, server).items()]
    yield from (_table("server and tool", rows, breakdown.total), "")
    yield from _reasons("Why calls missed", breakdown.total.misses, text.explain_miss)
    yield from _reasons("Why guesses went unused", breakdown.total.losses, text.explain_loss)
    if check := text.attachments_check(breakdown.total.attachments):
        yield from (check, "")


def _reasons(title: str, counts: Counter[str], explain: Callable[[str], str]) -> Iterator[RenderableType]:
    if counts:
        yield Text(title, style="bold")
        yield from (f"{count:>7}  {reason:<14}{explain(reason)}" for reason, count in counts.most_common())
        yield ""


def _commands(summary: Summary) -> Iterator[RenderableType]:
    if summary.commands:
        busiest = sorted(summary.commands.items(), key=lambda item: -item[1].calls)[:MAX_ROWS]
        yield _table("shell command", ((name, figures, "") for name, figures in busiest), Figures())
        yield ""
    if summary.causes:
        yield Text("The latest misses", style="bold")
    for cause in summary.causes[-MAX_ROWS:]:
        yield f"{cause.calls:>7}  {cause.call}: {text.explain_cause(cause)}"
        if cause.fix:
            yield f"{'':9}fix: {cause.fix}"
    for tool in summary.distrusted:
        name = tool.tool if tool.tool.startswith("`") else f"{tool.server} {tool.tool}"
        yield f"Not served ahead: {name}: {tool.why}."
