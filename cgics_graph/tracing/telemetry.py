"""OpenTelemetry spans, through its API alone. With no SDK set up, nothing is made or wrapped.

Spans hold names, counts and times. They never hold a picture, a prompt, a reply or an error's message.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from langgraph.errors import GraphBubbleUp
from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from cgics_graph.method.records import Ask, Reply
from cgics_graph.settings import MllmSettings

T = TypeVar("T")
_tracer = trace.get_tracer("cgics_graph")
_RUN = context.create_key("cgics-run")
_SEGMENTER_CALLS = {
    *("semantic", "on_reference", "presence", "exemplars", "segment"),
    *("encode", "outline", "outline_at", "vocabulary"),
}
_DEFAULT_PORTS = {"http": 80, "https": 443}


class RunSpans:
    """One run's spans. They form one trace, whichever threads the nodes run on."""

    def __init__(self) -> None:
        self._root: Span = trace.INVALID_SPAN

    @property
    def recording(self) -> bool:
        return self._root.is_recording()

    @contextmanager
    def whole(self, name: str = "cgics") -> Iterator[None]:
        """The run's own span, under the caller's current one.

        It is not made current, so this may surround a generator's `yield`s.
        """
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name}
        self._root = _tracer.start_span(name, attributes=attributes)
        with _ending(self._root):
            yield

    def describe(self, **facts: str | bool | float) -> None:
        """Add `cgics.*` attributes, such as `run_id`, to the run's span."""
        self._root.set_attributes({f"cgics.{name}": value for name, value in facts.items()})

    def node(self, name: str) -> AbstractContextManager[Any]:
        return self._span(name, {"cgics.node": name}) if self.recording else nullcontext()

    def segmenter(self, segmenter: T) -> T:
        """The segmenter, with a span around each call."""
        if not self.recording:
            return segmenter
        calls = dict.fromkeys(_SEGMENTER_CALLS, self._segmenter_call)
        return cast(T, _Observed(segmenter, calls))

    def proposer(self, proposer: T) -> T:
        """The proposer, with a span around each request."""
        if not self.recording:
            return proposer
        return cast(T, _Observed(proposer, {"propose": self._mllm_call, "ask": self._mllm_call}))

    @contextmanager
    def _span(self, name: str, attributes: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL) -> Iterator[Span]:
        parent = context.get_current()
        if context.get_value(_RUN) is not self:  # not inside another of this run's spans
            parent = context.set_value(_RUN, self, trace.set_span_in_context(self._root))
        span = _tracer.start_span(name, parent, kind, attributes)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            with _ending(span):
                yield span
        finally:
            context.detach(token)

    def _segmenter_call(self, segmenter: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        with self._span(f"segmenter.{method}", {"cgics.segmenter.backend": segmenter.info.backend}):
            return getattr(segmenter, method)(*args, **kwargs)

    def _mllm_call(self, proposer: Any, method: str, /, *args: Any, **kwargs: Any) -> Reply:
        attributes = _request_attributes(proposer)
        attributes["cgics.request.kind"] = next((arg.kind for arg in args if isinstance(arg, Ask)), "question")
        kind = SpanKind.INTERNAL if proposer.info.backend == "embedded" else SpanKind.CLIENT
        with self._span(f"chat {attributes['gen_ai.request.model']}", attributes, kind) as span:
            reply = getattr(proposer, method)(*args, **kwargs)
            span.set_attributes(_reply_attributes(reply))
            return reply


def unobserved(model: T) -> T:
    """The segmenter or proposer itself, for code that goes by its identity."""
    return model.inner if isinstance(model, _Observed) else model


class _Observed:
    """Stands in for `inner`, and sends the methods named in `calls` through them."""

    def __init__(self, inner: Any, calls: Mapping[str, Callable[..., Any]]) -> None:
        self.inner = inner
        self._calls = calls

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        return partial(self._calls[name], self.inner, name) if name in self._calls else found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A node's `isinstance` gives the same answer with telemetry as without."""
        return type(self.inner)


@contextmanager
def _ending(span: Span) -> Iterator[None]:
    """End `span`. A failure is recorded by its type alone, since its message may quote a prompt or a path."""
    try:
        yield
    except GraphBubbleUp:  # a pause for review is no failure
        raise
    except Exception as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()


def _request_attributes(proposer: Any) -> dict[str, Any]:
    """By the semantic conventions for generative AI."""
    info = proposer.info
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": info.backend,
        "gen_ai.request.model": next(iter(info.models), info.backend),
    }
    settings = getattr(proposer, "settings", None)
    if info.backend == "endpoint" and isinstance(settings, MllmSettings):
        url = urlsplit(str(settings.base_url))
        attributes["gen_ai.provider.name"] = "openai"  # the conventions name the API; `server.address` tells who
        attributes["server.address"] = url.hostname
        attributes["server.port"] = url.port or _DEFAULT_PORTS[url.scheme]
        attributes["gen_ai.request.max_tokens"] = settings.max_tokens
        attributes["gen_ai.request.temperature"] = settings.temperature
    return _known(attributes)


def _reply_attributes(reply: Reply) -> dict[str, Any]:
    return _known(
        {
            "gen_ai.response.model": reply.served_by,
            "gen_ai.usage.input_tokens": reply.input_tokens,
            "gen_ai.usage.output_tokens": reply.output_tokens,
        }
    )


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
