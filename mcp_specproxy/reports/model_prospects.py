"""For which tools a model could pay, given how long it takes to answer and what it costs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

import sqlalchemy as sa

from mcp_specproxy.config.servers import Behaviour
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.timings import PRIOR_WINDOW_S
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.store.experience import all_learned
from mcp_specproxy.store.ledger import Selection, grouped_totals


@dataclass(frozen=True, slots=True)
class ServerTimes:
    """The agent's usual pause at one server, and the usual duration of each tool that may run ahead."""

    pause_s: float = PRIOR_WINDOW_S
    durations: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Prospects:
    """What one model could save at one server."""

    times: ServerTimes
    lead_s: float
    """What is left of the usual pause when the model has answered."""
    request_s: float
    """What the scheduler charges for asking it once, in seconds of the user's time."""
    min_duration: float

    @classmethod
    def of(cls, times: ServerTimes, settings: Behaviour, answer_s: float, money: float) -> "Prospects":
        request_s = Scheduler(settings, TrackRecord()).cost(answer_s, money)
        return cls(times, times.pause_s - answer_s, request_s, settings.min_duration)

    @property
    def break_even_s(self) -> float:
        """The saving past which a hit pays for the request that led to it."""
        return self.request_s + self.min_duration

    @property
    def savings(self) -> dict[str, float]:
        """The seconds that a hit saves for each tool that can pay, the most first."""
        saved = {tool: min(seconds, self.lead_s) for tool, seconds in self.times.durations.items()}
        paying = [tool for tool in saved if saved[tool] > self.break_even_s]
        return {tool: saved[tool] for tool in sorted(paying, key=lambda tool: (-saved[tool], tool))}

    def needed_hit_rate(self, saving_s: float) -> float:
        """The share of requests that must lead to a hit with this saving."""
        return self.request_s / (saving_s - self.min_duration)


def recorded_times(database: sa.Engine) -> dict[str, ServerTimes]:
    """The times of each server at which a tool that may run ahead has been timed."""
    eligible = defaultdict(set)
    for row in grouped_totals(database, Selection()):
        if row.eligible:
            eligible[row.server].add(row.tool)
    records: dict[str, TrackRecord] = defaultdict(TrackRecord)
    for server, learned in all_learned(database):
        records[server].recall(learned)
    times = {}
    for server, record in records.items():
        timed = eligible[server] & record.timings.durations.keys()
        pauses = [seconds for after_tool in record.pauses.experience().values() for seconds in after_tool]
        if timed:
            durations = {tool: record.timings.duration(tool) for tool in timed}
            times[server] = ServerTimes(median(pauses or [PRIOR_WINDOW_S]), durations)
    return times
