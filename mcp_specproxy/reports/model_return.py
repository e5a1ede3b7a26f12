"""What the model predictor has cost and saved, and whether that is worth it."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Literal

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.scheduler import PRICE, SECONDS_PER_MONEY
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.store.ledger import Selection, grouped_totals, hits_of

PREDICTOR = "model"
# The scheduler soon stops asking a model that does not pay, so a verdict cannot wait for many requests.
MIN_LATE = 3
MIN_REQUESTS = 10


@dataclass(frozen=True, slots=True)
class ModelReturn:
    """The requests to models, and the speculations that their answers launched."""

    requests: int
    answered: int
    late: int
    """Requests that the agent's next call overtook, or that timed out."""
    tokens: int
    cost: float
    hits: int
    hidden_s: float
    unused: int
    wasted_s: float
    wasted_cost: float

    @property
    def verdict(self) -> Literal["too_late", "does_not_pay", "pays", "unknown"]:
        """Whether the model pays, with waste and money priced as the scheduler does by default."""
        if self.late >= max(MIN_LATE, self.answered):
            return "too_late"
        if self.requests < MIN_REQUESTS:
            return "unknown"
        price = PRICE["balanced"] * (self.wasted_s + SECONDS_PER_MONEY * (self.cost + self.wasted_cost))
        return "pays" if self.hidden_s > price else "does_not_pay"

    def as_json(self) -> JsonObject:
        return {name: round(value, 6) for name, value in asdict(self).items()} | {"verdict": self.verdict}


def model_return(database: sa.Engine, selection: Selection) -> ModelReturn | None:
    """Add up the selected part of the ledger, shadow mode's too. None if no model was asked."""
    figures = Figures()
    timings: Counter[str] = Counter()
    for row in grouped_totals(database, selection, PREDICTOR):
        if row.kind == "prediction":
            timings[row.outcome] += row.entries
        # Such a speculation would have been a hit.
        if row.outcome != "shadow":
            figures.add(row, row.entries)
    if not timings:
        return None
    hits, hidden_s = hits_of(database, selection, PREDICTOR)
    return ModelReturn(
        requests=figures.model_requests,
        answered=timings["answered"],
        late=timings["late"],
        tokens=figures.tokens,
        cost=figures.model_cost,
        hits=hits,
        hidden_s=hidden_s,
        unused=figures.unused,
        wasted_s=figures.wasted_s,
        wasted_cost=figures.wasted_cost,
    )
