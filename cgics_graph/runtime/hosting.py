"""What it takes to behave the same alone and inside someone else's graph, tool or server."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime, get_runtime

from cgics_graph.errors import InputError, SettingsError, unknown
from cgics_graph.mllm.base import Proposer
from cgics_graph.runtime.inputs import load_episode
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Section, Settings
from cgics_graph.state import Input, Output

# The settings' bounds keep a search under 60 steps. Threads here mostly wait for the MLLM.
LIMITS: RunnableConfig = {"recursion_limit": 100, "max_concurrency": 32}
_INPUTS = list(Input.__annotations__)
Work = Callable[[Any, Run], dict[str, Any]]


def as_node(work: Work, first: bool = False) -> Any:
    """A node that is timed, and whose errors carry the trace so far.

    The `first` node's state stays out of the trace, since it may be a reused thread's last run.
    """

    def node(state: Any, runtime: Runtime[Run]) -> dict[str, Any]:
        run = runtime.context
        with run.step(work.__name__):
            if not first:
                run.note(state)
            update = work(state, run)
            run.note(update)
            return update

    return node


def as_subgraph_node(work: Work) -> Any:
    """A node whose inner nodes write to the outer graph's stream, so events show without `subgraphs=True`."""

    def node(state: Any, runtime: Runtime[Run]) -> dict[str, Any]:
        runtime.context.emit = runtime.stream_writer
        return work(state, runtime.context)

    return node


class CgicsGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph that checks its input and turns any context into a `Run`.

    Every way to call a graph ends in `stream` or `astream`. Nodes could not do this: LangGraph drops
    unknown input keys, and checkpoints the raw input, before the first node runs.
    """

    _bound: tuple[Settings | None, Proposer | None, Segmenter | None] = (None, None, None)

    @classmethod
    def bind_to(
        cls,
        compiled: CompiledStateGraph,
        settings: Settings | Mapping[str, Any] | None,
        proposer: Proposer | None,
        segmenter: Segmenter | None,
    ) -> "CgicsGraph":
        graph = cls(**{name: value for name, value in vars(compiled).items() if name != "__orig_class__"})
        graph._bound = (None if settings is None else resolve(settings), proposer, segmenter)
        return graph.with_config(LIMITS)

    def copy(self, update: dict[str, Any] | None = None) -> "CgicsGraph":
        graph = super().copy(update)
        graph._bound = self._bound
        return graph

    def get_context_jsonschema(self) -> dict[str, Any]:
        return Settings.model_json_schema()

    def stream(self, input: Any, config: Any = None, *, context: Any = None, **options: Any) -> Iterator[Any]:
        input, config, run = self._begin(input, config, context)
        yield from super().stream(input, config, context=run, **options)

    async def astream(
        self, input: Any, config: Any = None, *, context: Any = None, **options: Any
    ) -> AsyncIterator[Any]:
        input, config, run = await asyncio.to_thread(self._begin, input, config, context)
        async for event in super().astream(input, config, context=run, **options):
            yield event

    def _begin(self, input: Any, config: Any, context: Any) -> tuple[Any, Any, Run]:
        settings, proposer, segmenter = self._bound
        host = _host()
        if context is None and host:
            context = _our_sections(host.context)
        run = Run(resolve(context, settings), proposer, segmenter)
        if run.settings.search.review and self.checkpointer is False:
            raise SettingsError("search.review needs a checkpointer: build_graph(checkpointer=...).")
        if isinstance(input, Mapping):
            _check_keys(input, shared_with_host=host is not None)
            input = {key: input.get(key) for key in _INPUTS}
            if self.checkpointer is not False:
                with run.step("load"):
                    input = _as_handles(input)
        elif input is not None and not hasattr(input, "resume"):
            if not hasattr(input, "query"):
                raise InputError(f"The input must be a dict, not {type(input).__name__}.")
            input = {key: getattr(input, key, None) for key in _INPUTS}  # a host's dataclass or model
        return input, {**(config or {}), **LIMITS}, run


def resolve(context: Any, base: Settings | None = None) -> Settings:
    if isinstance(context, Settings):
        return context
    if context is not None and not isinstance(context, Mapping):
        context = _our_sections(context)
    return (base or Settings()).merged(context)


def _host() -> Runtime[Any] | None:
    try:
        return get_runtime() if "langgraph_node" in get_config().get("metadata", {}) else None
    except RuntimeError:
        return None


def _our_sections(context: Any) -> Any:
    """A host's context may carry our sections beside values of its own, even under the same names."""
    if isinstance(context, Settings):
        return context
    sections = {}
    for name, info in Settings.model_fields.items():
        value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        fields = type(info.default).model_fields
        if isinstance(value, Section) or (isinstance(value, Mapping) and value.keys() & fields.keys()):
            sections[name] = value
    return sections


def _check_keys(input: Mapping[str, Any], shared_with_host: bool) -> None:
    """A host passes its whole state, so there only a near miss of an absent key counts as a mistake."""
    absent = [key for key in _INPUTS if key not in input]
    for key in input.keys() - set(_INPUTS):
        near = key not in Output.__annotations__ and get_close_matches(str(key), absent, cutoff=0.85)
        if not shared_with_host or (near and near[0] not in ("label", "concepts", "profile")):
            raise InputError(unknown("input key", key, _INPUTS))


def _as_handles(input: Mapping[str, Any]) -> dict[str, Any]:
    episode = load_episode(input, run_id="")
    return {
        **dict.fromkeys(_INPUTS),
        "query": episode["query"],
        "references": episode["examples"],
        "counterexamples": episode["counterexamples"],
        "concepts": episode["given"],
    }
