"""What it takes to behave the same alone and inside someone else's graph, tool or server."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from threading import Semaphore
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError

from cgics_graph.errors import SettingsError
from cgics_graph.runtime.inputs import load_episodes
from cgics_graph.runtime.internals import BoundGraph, host_runtime, saver_of
from cgics_graph.runtime.run import MAX_CONCURRENCY, Run
from cgics_graph.runtime.stash import Stash
from cgics_graph.runtime.steps import step
from cgics_graph.runtime.variants import Insertions, Replacements, Variant
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import GraphSettings, Section, Settings
from cgics_graph.settings.layers import declared_graph
from cgics_graph.state import Input, cleared

# The outer graph takes a few steps a class and cannot loop for ever, so a host's lower limit must not stop it.
LIMITS: RunnableConfig = {"recursion_limit": 1_000_000, "max_concurrency": MAX_CONCURRENCY}


@dataclass(frozen=True, repr=False)
class Binding:
    """What a graph was built with."""

    settings: Settings | None
    """None reads the file and the variables anew at each call."""
    declared: GraphSettings
    variant: Variant
    proposer: Any
    segmenter: Segmenter | None

    @classmethod
    def of(
        cls,
        settings: Settings | Mapping[str, Any] | None,
        nodes: Replacements | None,
        after: Insertions | None,
        proposer: Any,
        segmenter: Segmenter | None,
    ) -> "Binding":
        if settings is not None and not isinstance(settings, Settings):
            settings = Settings().merged(_as_layer(settings))
        declared = declared_graph() if settings is None else settings.graph
        return cls(settings, declared, Variant.of(declared, nodes, after), proposer, segmenter)

    def run(self, context: Any) -> Run:
        """A new run, with a call's `context` on top of the bound settings."""
        settings = self.settings or Settings().model_copy(update={"graph": self.declared})
        if isinstance(context, Settings):
            # The very settings that the graph was built with may come again, and ask for no other graph.
            same_graph = context.graph == self.declared
            context = {name: table for name, table in context.chosen().items() if not (same_graph and name == "graph")}
        layer = _as_layer(context)
        if "graph" in layer:
            raise SettingsError("graph is read only when a graph is built: pass it to build_graph, not in a context.")
        return Run(settings.merged(layer), self.proposer, self.segmenter, self.variant)


class CgicsGraph(BoundGraph):
    """A compiled graph that loads its input and turns any context into a `Run`.

    Nodes could not do this: LangGraph drops unknown input keys, and hands the raw input to the checkpointer and to
    tracers, before the first node runs.
    """

    binding: Binding

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return RootModel[Input]

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return TypeAdapter(Input).json_schema()

    def get_context_jsonschema(self) -> dict[str, Any]:
        schema = Settings.model_json_schema()
        del schema["properties"]["graph"], schema["$defs"]["GraphSettings"]
        return schema

    def stream(self, input: Any, config: Any = None, *, context: Any = None, **options: Any) -> Iterator[Any]:
        with self._running(config, context) as (run, config):
            yield from super().stream(_loaded(input, run), config, context=run, **options)

    async def astream(
        self, input: Any, config: Any = None, *, context: Any = None, **options: Any
    ) -> AsyncIterator[Any]:
        # Settings and photos are read from files, which must not block the event loop.
        with await asyncio.to_thread(self._running, config, context) as (run, config):
            loaded = await asyncio.to_thread(_loaded, input, run)
            async for event in super().astream(loaded, config, context=run, **options):
                yield event

    def _running(self, config: Any, context: Any) -> AbstractContextManager[tuple[Run, RunnableConfig]]:
        if context is None and (host := host_runtime()):
            context = _our_sections(host.context)
        run = self.binding.run(context)
        if run.settings.search.review and self.checkpointer is False:
            raise SettingsError("search.review needs a checkpointer: build_graph(checkpointer=...).")

        # LangGraph applies `max_concurrency` to each subgraph apart, so every reference's search would have that many
        # threads. The run's slots are shared by all of them.
        inherited = ensure_config(config)
        bound = (self.config or {}).get("max_concurrency")
        concurrency = inherited.get("max_concurrency") or bound or MAX_CONCURRENCY
        run.slots = Semaphore(concurrency)
        if saver := saver_of(self, inherited):
            run.stash = Stash(durable=not isinstance(saver, InMemorySaver))
        return _whole(run, {**(config or {}), **LIMITS, "max_concurrency": max(concurrency, MAX_CONCURRENCY)})


def _loaded(input: Any, run: Run) -> Any:
    """The state that a run starts from."""
    if input is None or isinstance(input, Command):  # a run that goes on from its checkpoint
        return input
    with step("load", {}, run, timed_as="prepare"):
        episodes = load_episodes(input, run.id, run.settings.photos.bands, in_host=host_runtime() is not None)
    start = {"episodes": episodes, "episode": episodes[0], "findings": []}
    if run.stash is None:
        return start
    for episode in episodes:
        run.stash.hold(episode)
    return cleared() | start  # the thread may hold an earlier run's results


@contextmanager
def _whole(run: Run, config: Any) -> Iterator[tuple[Run, RunnableConfig]]:
    with run.spans.whole(), run.stash.kept_unless_finished() if run.stash else nullcontext():
        run.spans.describe(run_id=run.id)
        yield run, config


def _as_layer(context: Any) -> Mapping[str, Any]:
    return context if isinstance(context, Mapping) else _our_sections(context)


def _our_sections(context: Any) -> Any:
    """A host's context may carry our sections beside values of its own, even under the same names."""
    if isinstance(context, Settings):
        return context
    sections = {}
    for name, info in Settings.model_fields.items():
        value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        if _is_section(value, type(info.default)):
            sections[name] = value
    return sections


def _is_section(value: Any, kind: type[Section]) -> bool:
    if isinstance(value, Section):
        return True
    if not (isinstance(value, Mapping) and value.keys() & kind.model_fields.keys()):
        return False
    if kind is GraphSettings:  # a host may well have a graph with nodes, but not one of import paths
        try:
            kind.model_validate(value)
        except ValidationError:
            return False
    return True
