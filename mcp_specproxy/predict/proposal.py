"""Handing a round of guesses to a conversation's engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mcp_specproxy.core.core import Core
from mcp_specproxy.engine.records import PredictionRecord
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.policy import Policy


@dataclass(frozen=True, slots=True)
class Proposal:
    """One round of prediction."""

    policy: Policy
    """The policy that allowed the guesses."""
    guesses: Mapping[str, Sequence[AllowedGuess]]
    """By predictor. They replace its earlier ones."""
    records: Sequence[PredictionRecord] = ()


async def propose(core: Core, proposal: Proposal, is_current: Callable[[], bool]) -> None:
    """Give the engine a proposal, unless `is_current` says at the last moment that it is out of date."""
    if proposal.records or any(proposal.guesses.values()) or core.engine.pool.speculations:
        await core.driver.synchronize()
    if is_current() and proposal.policy is core.policy:
        for record in proposal.records:
            core.driver.report(core.engine.predicted, record)
        core.driver.report(core.engine.propose, proposal.guesses)
