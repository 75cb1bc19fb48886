"""OpenTelemetry spans."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from cgics_graph import build_graph, fit
from cgics_graph.errors import EndpointAuthError
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from cgics_graph.tracing import telemetry
from tests.helpers import dog_graph, dog_segmenter
from tests.mock_server import refuses

KEY = "sk-very-secret"


@pytest.fixture
def spans(monkeypatch):
    """A function that gives the finished spans. The process's own provider can be set only once, so it is not used."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("cgics_graph"))
    return exporter.get_finished_spans


def parents(finished):
    names = {span.context.span_id: span.name for span in finished}
    return {(span.name, span.parent and names[span.parent.span_id]) for span in finished}


def check(state, run):
    run.ask("Is the private thing here?", [state["episode"]["query"]])


@pytest.mark.parametrize("call", [lambda g, given: g.invoke(given), lambda g, given: asyncio.run(g.ainvoke(given))])
def test_a_run_is_one_trace_with_a_span_for_each_node_and_model_call(spans, server, call):
    graph = build_graph({"mllm": server.mllm}, segmenter=dog_segmenter(), after={"joint_prompt": [check]})
    call(graph, toy_input(references=2))
    chat = f"chat {server.mllm['model']}"
    outer = ["prepare", "search", "stitch", "select", "joint_prompt", "check"]
    assert len({span.context.trace_id for span in spans()}) == 1
    assert parents(spans()) >= {("cgics", None), *((name, "cgics") for name in outer)}
    assert parents(spans()) >= {("expand", "search"), ("score", "search"), ("prune", "search")}
    assert parents(spans()) >= {(chat, "expand"), (chat, "check")}
    assert parents(spans()) >= {("segmenter.presence", "score"), ("segmenter.segment", "joint_prompt")}


def test_mllm_spans_follow_the_genai_conventions(spans, server):
    build_graph({"mllm": server.mllm}, segmenter=dog_segmenter()).invoke(toy_input())
    (chat,) = [span for span in spans() if span.name.startswith("chat")]
    assert chat.kind is SpanKind.CLIENT
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": server.mllm["model"],
        "gen_ai.request.max_tokens": 512,
        "gen_ai.request.temperature": 0,
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "server.address": "127.0.0.1",
        "server.port": server.server_port,
        "cgics.request.kind": "initial",
    }


def test_a_failure_is_recorded_by_its_type_and_no_span_holds_a_picture_prompt_or_key(spans, server):
    server.behave = lambda body: refuses(401, f"{KEY} may not send {body}")
    with pytest.raises(EndpointAuthError):
        build_graph({"mllm": server.mllm | {"api_key": KEY}}, segmenter=dog_segmenter()).invoke(toy_input())
    failed = [span for span in spans() if span.status.status_code is StatusCode.ERROR]
    exported = "".join(span.to_json() for span in spans())
    assert [span.attributes["error.type"] for span in failed] == ["EndpointAuthError"] * 4
    assert [word for word in (KEY, "base64", "You name things", "may not send") if word in exported] == []


def test_runs_at_the_same_time_keep_their_own_traces_under_their_callers_span(spans):
    graph = dog_graph()

    def request(seed):
        with telemetry._tracer.start_as_current_span("request"):
            graph.invoke(toy_input(seed))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(request, range(3)))
    assert len({span.context.trace_id for span in spans() if span.name == "expand"}) == 3
    assert {name for name, parent in parents(spans()) if parent is None} == {"request"}


def test_fitting_is_one_trace(spans):
    fit(toy_input()["references"], proposer=ScriptedProposer(["dog"]), segmenter=dog_segmenter())
    assert len({span.context.trace_id for span in spans()}) == 1
    assert ("chat ScriptedProposer", "expand") in parents(spans())


def test_a_pause_for_review_is_no_failure(spans):
    graph = dog_graph({"search": {"review": True}}, checkpointer=InMemorySaver())
    graph.invoke(toy_input(), {"configurable": {"thread_id": "1"}})
    assert {span.status.status_code for span in spans()} == {StatusCode.UNSET}


def test_spans_do_not_cost_a_segmenter_what_was_remembered_of_it(spans):
    segmenter = ScriptedSegmenter({"dog": (0.9, 1)})
    graph = build_graph(proposer=ScriptedProposer(["dog"]), segmenter=segmenter)
    graph.invoke(toy_input())
    graph.invoke(toy_input())
    assert segmenter.calls.count(("semantic", "dog")) == 1


def test_without_an_sdk_nothing_is_wrapped():
    run_spans, segmenter = telemetry.RunSpans(), dog_segmenter()
    with run_spans.whole():
        assert run_spans.segmenter(segmenter) is segmenter
