"""The parts that the library gives each conversation's core."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from typing import TYPE_CHECKING

from mcp_specproxy.attach.announcement import mark_for
from mcp_specproxy.attach.holding import AttachingHook
from mcp_specproxy.core.adapter import Adapter
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Executor, Observer
from mcp_specproxy.identity import Identity
from mcp_specproxy.library.conversation import Conversation
from mcp_specproxy.predict.interface import Predictor
from mcp_specproxy.predict.loop import CurrentPolicy, Learning, PredictionLoop, model_loops, stored_predictors
from mcp_specproxy.predict.stream import StreamedCalls
from mcp_specproxy.telemetry.application import ApplicationTraces, tracer_of
from mcp_specproxy.telemetry.statistics import UsualObservers
from mcp_specproxy.telemetry.tracing import SpanWriter

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


class FunctionAdapter(Adapter):
    """Gives the conversations with a process's functions their predictors, executor and observers."""

    def __init__(
        self,
        make_executor: Callable[[Connection], Executor],
        handles: dict[Hashable, Conversation],
        *,
        predicts: bool,
        tracer_provider: "TracerProvider | None",
    ) -> None:
        """`handles` has the application's open conversations by key. One is removed when its core ends."""
        self._make_executor = make_executor
        self._handles = handles
        self._predicts = predicts
        self._tracer_provider = tracer_provider

    def open(self, connection: Connection) -> Sequence[Executor]:
        self._connection = connection
        self._usual = UsualObservers(connection, exports_spans=False)
        self._learning = Learning(connection, self._predictors)
        return [self._make_executor(connection)]

    def observers(self, core: Core) -> Sequence[Observer]:
        prediction = PredictionLoop(core, self._learning)
        observers = [
            *self._usual(core),
            _Forgetting(lambda: self._handles.pop(core.identity.key, None)),
            *self._tracing(core.identity),
            prediction,
            StreamedCalls(core),
            AttachingHook(core, prediction.caught_up, mark_for(core.identity.name), to_replies=False),
        ]
        if self._predicts:
            observers += model_loops(core, prediction)
        return observers

    def _tracing(self, identity: Identity) -> list[Observer]:
        tracer = tracer_of(self._tracer_provider)
        if tracer is None:
            return []

        def context() -> Context:
            conversation = self._handles.get(identity.key)
            return conversation.context if conversation else Context()

        traces = ApplicationTraces(tracer, self._connection.server, identity.name, context)
        return [SpanWriter(traces), traces]

    def _predictors(self, policy: CurrentPolicy, user: str) -> Sequence[Predictor]:
        return stored_predictors(self._connection.services, policy, user) if self._predicts else ()


class _Forgetting(Observer):
    """Lets go of a conversation that was never closed, once its core has ended."""

    def __init__(self, forget: Callable[[], object]) -> None:
        self._forget = forget

    async def aclose(self) -> None:
        self._forget()
