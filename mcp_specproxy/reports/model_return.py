"""What the model predictor has cost and saved, and whether that is worth it."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Literal

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.scheduler import PRICE, SECONDS_PER_MONEY
from mcp_specproxy.store.entries import ATTACHED, HIT
from mcp_specproxy.store.ledger import Selection, hits_of, totals_of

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
        """Waste and money are weighed against time as the scheduler does at its default eagerness."""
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
    rows = totals_of(database, selection, PREDICTOR)
    requests = [row for row in rows if row.kind == "prediction"]
    if not requests:
        return None
    timings = Counter({row.outcome: row.entries for row in requests})
    guesses = [row for row in rows if row.kind == "speculation"]
    unused = [row for row in guesses if row.outcome not in (HIT, ATTACHED, "shadow")]
    return ModelReturn(
        timings.total(),
        timings["answered"],
        timings["late"],
        sum(row.tokens for row in requests),
        sum(row.money for row in requests),
        *hits_of(database, selection, PREDICTOR),
        sum(row.entries for row in unused),
        sum(row.wasted_s for row in unused),
        sum(row.money for row in unused),
    )
