"""The parts that the library gives each conversation's core."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context

from mcp_specproxy.attach.announcement import mark_for
from mcp_specproxy.attach.holding import AttachingHook
from mcp_specproxy.core.adapter import Adapter
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Executor, Observer
from mcp_specproxy.library.conversation import Conversation
from mcp_specproxy.predict.interface import Predictor
from mcp_specproxy.predict.loop import CurrentPolicy, Learning, PredictionLoop, model_loops, stored_predictors
from mcp_specproxy.predict.stream import StreamedCalls
from mcp_specproxy.telemetry.application import ApplicationTraces, Providers, meters_of, tracer_of
from mcp_specproxy.telemetry.metrics import MetricsWriter
from mcp_specproxy.telemetry.statistics import UsualObservers
from mcp_specproxy.telemetry.subject import Subject
from mcp_specproxy.telemetry.tracing import SpanWriter


class FunctionAdapter(Adapter):
    """Gives the conversations with a process's functions their predictors, executor and observers."""

    def __init__(
        self,
        make_executor: Callable[[Connection], Executor],
        handles: dict[Hashable, Conversation],
        *,
        predicts: bool,
        providers: Providers,
    ) -> None:
        """`handles` has the application's open conversations by key. One is removed when its core ends."""
        self._make_executor = make_executor
        self._handles = handles
        self._predicts = predicts
        self._providers = providers

    def open(self, connection: Connection) -> Sequence[Executor]:
        self._connection = connection
        self._usual = UsualObservers(connection, own_telemetry=self._telemetry)
        self._learning = Learning(connection, self._predictors)
        return [self._make_executor(connection)]

    def observers(self, core: Core) -> Sequence[Observer]:
        prediction = PredictionLoop(core, self._learning)
        observers = [
            *self._usual(core),
            _Forgetting(lambda: self._handles.pop(core.identity.key, None)),
            prediction,
            StreamedCalls(core),
            AttachingHook(core, prediction.caught_up, mark_for(core.identity.name), to_replies=False),
        ]
        if self._predicts:
            observers += model_loops(core, prediction)
        return observers

    def _telemetry(self, subject: Subject) -> list[Observer]:
        def context() -> Context:
            conversation = self._handles.get(subject.identity.key)
            return conversation.context if conversation else Context()

        observers: list[Observer] = []
        if meters := meters_of(self._providers.meter):
            observers.append(MetricsWriter(meters.count, subject.attributes))
        if tracer := tracer_of(self._providers.tracer):
            traces = ApplicationTraces(tracer, subject, context)
            observers += [SpanWriter(traces), traces]
        return observers

    def _predictors(self, policy: CurrentPolicy, user: str) -> Sequence[Predictor]:
        return stored_predictors(self._connection.services, policy, user) if self._predicts else ()


class _Forgetting(Observer):
    """Lets go of a conversation that was never closed, once its core has ended."""

    def __init__(self, forget: Callable[[], object]) -> None:
        self._forget = forget

    async def aclose(self) -> None:
        self._forget()
