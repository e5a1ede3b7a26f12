"""The table and the picture."""

from collections import defaultdict
from dataclasses import dataclass

from benchmarks.tasks.contenders import CONTENDERS, OURS, PERFECT
from benchmarks.tasks.trial import NEW, PHASES, RATIOS

COLOURS = dict(zip(CONTENDERS[1:], ("#1a9850", "#c9ced6", "#6b7a90", "#f0a93b"), strict=True))
RATIO_NAMES = dict(zip(RATIOS, ("1:7", "1:4", "1:1", "3:1"), strict=True))


@dataclass
class Cell:
    """One contender's trials of one workload, phase and ratio."""

    rows: list

    @property
    def finished(self):
        return [row for row in self.rows if row["seconds"]]

    def total(self, name):
        return sum(row[name] for row in self.finished)

    @property
    def speedup(self):
        return self.total("direct_s") / self.total("seconds") if self.finished else None

    @property
    def spread(self):
        each = [row["direct_s"] / row["seconds"] for row in self.finished]
        return min(each), max(each)

    @property
    def saved_s(self):
        return self.total("direct_s") - self.total("seconds")

    def __str__(self):
        parts = []
        if self.finished:
            low, high = self.spread
            parts += [f"{self.speedup:.2f}x ({low:.2f} to {high:.2f})", f"{self.total('extra'):+} calls"]
        wrong = sum(row["wrong"] for row in self.rows)
        broke = len(self.rows) - len(self.finished)
        parts.append(f"**{wrong} wrong**" if wrong else "0 wrong")
        return ", ".join([*parts, *([f"**{broke} broke off**"] if broke else [])])


def cells(rows):
    found = defaultdict(lambda: defaultdict(lambda: Cell([])))
    for row in rows:
        found[row["workload"], row["phase"], row["ratio"]][row["contender"]].rows.append(row)
    return found


def table(rows):
    found = cells(rows)
    lines = []
    heads = [
        "Workload",
        "Tool : think",
        "Sessions, calls",
        "Direct",
        OURS,
        "Share of perfect",
        *CONTENDERS[2:],
    ]
    for phase in PHASES:
        lines += ["", f"#### {phase.capitalize()}", "", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
        for workload in _workloads(rows):
            for ratio in (ratio for ratio in RATIOS if (workload, phase, ratio) in found):
                cell = found[workload, phase, ratio]
                ours = cell[OURS]
                best = cell[PERFECT]
                share = f"{ours.saved_s / best.saved_s:.0%}" if best.saved_s > 0 else "-"
                size = f"{len(ours.rows)}, {ours.total('calls')}", f"{ours.total('direct_s'):.1f} s"
                others = (str(cell[name]) for name in CONTENDERS[2:])
                lines.append(
                    f"| {' | '.join([workload, RATIO_NAMES[ratio], *size, str(ours), share, *others])} |"
                )
    return "\n".join(lines)


def picture(rows, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "specproxy", "font.family": "sans-serif"})
    found = cells(rows)
    workloads = _workloads(rows)
    figure = Figure(figsize=(13, 1.6 + 0.55 * len(workloads)), layout="constrained")
    for panel, ratio in zip(figure.subplots(1, len(RATIOS), sharey=True), RATIOS, strict=True):
        for line, workload in enumerate(workloads):
            for place, (name, colour) in enumerate(COLOURS.items()):
                label = name if (line, ratio) == (0, RATIOS[0]) else None
                _bar(panel, line + 0.21 * (place - 1.5), found[workload, NEW, ratio][name], colour, label)
        panel.set_title(f"tool time : think time = {RATIO_NAMES[ratio]}", fontsize=10)
        panel.set_yticks(range(len(workloads)), workloads)
        panel.set_ylim(len(workloads) - 0.5, -0.5)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.margins(x=0.3)
        panel.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle("Speed-up over a direct connection, on new tasks (assumed timings; the scales differ)")
    figure.legend(loc="outside lower center", ncols=len(COLOURS), frameon=False)
    figure.savefig(path, metadata={"Date": None})


def _bar(panel, at, cell, colour, label):
    speedup = cell.speedup or 1
    wrong = sum(row["wrong"] for row in cell.rows)
    panel.barh(at, speedup - 1, 0.2, left=1, color=colour, label=label)
    note = f" {speedup:.2f}x" if cell.finished else " broke off"
    note += f", {wrong} wrong" if wrong else ""
    panel.text(max(1, speedup), at, note, va="center", fontsize=7, color="#d73027" if wrong else "black")


def _workloads(rows):
    return list(dict.fromkeys(row["workload"] for row in rows))
