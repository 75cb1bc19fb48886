"""A user's changes to the graph, from code and from the `graph` settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction, isroutine, signature
from pkgutil import resolve_name
from typing import Any

from cgics_graph.errors import SettingsError, unknown
from cgics_graph.models import registry
from cgics_graph.settings import GraphSettings
from cgics_graph.tracing.schema import UserNode

Work = Callable[[Any, Any], Mapping[str, Any] | None]
"""A node: it takes the state and the `Run`, and returns an update."""
Replacements = Mapping[str, Work]
Insertions = Mapping[str, Work | Sequence[Work]]

OPEN_NODES = ("prepare", "search", "expand", "score", "prune", "stitch", "select", "joint_prompt")
_RESERVED = ("load", "assemble")


@dataclass(frozen=True)
class Change:
    record: UserNode
    work: Work


@dataclass(frozen=True)
class Variant:
    changes: Sequence[Change] = ()

    @classmethod
    def of(
        cls, declared: GraphSettings, nodes: Replacements | None = None, after: Insertions | None = None
    ) -> "Variant":
        """Import what is `declared`. A node from code wins over a declared one, and an inserted one follows them."""
        for path in filter(None, (declared.segmenter, declared.proposer)):
            imported(path)  # so that a wrong path fails now, and not in the middle of a job
        nodes, after = _by_node("nodes", nodes), _by_node("after", after)
        for name in (*declared.nodes, *declared.after, *nodes, *after):
            if name not in OPEN_NODES:
                raise SettingsError(unknown("node", name, OPEN_NODES))

        replaced = {name: imported(path) for name, path in declared.nodes.items()} | dict(nodes)
        changes = [_change(work, name) for name, work in replaced.items()]
        for node in OPEN_NODES:
            from_code = after.get(node, [])
            works = [imported(path) for path in declared.after.get(node, [])]
            works += from_code if isinstance(from_code, list | tuple) else [from_code]
            for work in works:
                taken = {*OPEN_NODES, *_RESERVED, *(change.record.name for change in changes)}
                changes.append(_change(work, _free_name(work, taken), after=node))
        return cls(changes)

    def within(self, nodes: Sequence[str]) -> "Variant":
        """Only the changes that replace or follow one of `nodes`."""
        return Variant([change for change in self.changes if (change.record.after or change.record.name) in nodes])

    @property
    def records(self) -> list[UserNode]:
        return [change.record for change in self.changes]

    def work(self, name: str) -> Work | None:
        """The user's node of this name, if there is one."""
        return next((change.work for change in self.changes if change.record.name == name), None)

    def after(self, node: str) -> list[str]:
        """The names of the nodes that are inserted after `node`, in order."""
        return [record.name for record in self.records if record.after == node]


def imported(path: str) -> Any:
    try:
        return resolve_name(path)
    except Exception as error:  # importing runs the user's module, which may raise anything
        hint = " Install the package, or put its folder on PYTHONPATH." if type(error) is ModuleNotFoundError else ""
        raise SettingsError(f"Cannot import {path}: {error}.{hint}") from error


def declared_model(path: str) -> Any:
    """The segmenter or proposer at `path`: an object, or what a class or function there makes, once a process."""
    found = imported(path)
    if isinstance(found, type) or isroutine(found):
        return registry.models.get(found, lambda: _made(found))
    return found


def _made(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except TypeError as error:
        raise SettingsError(f"Cannot make {_path_of(make)} with no arguments: {error}") from error


def _by_node(argument: str, table: Any) -> Mapping[str, Any]:
    if table is not None and not isinstance(table, Mapping):
        raise SettingsError(f"{argument} must be a dict whose keys are nodes' names, not {type(table).__name__}.")
    return table or {}


def _change(work: Any, name: str, after: str | None = None) -> Change:
    place = f"The node after {after!r}" if after else f"The node {name!r}"
    if not callable(work):
        raise SettingsError(f"{place} must be a function of (state, run), not {work!r}.")
    if iscoroutinefunction(work):
        raise SettingsError(f"{place}, {_path_of(work)}, must not be async. A plain function serves ainvoke too.")
    try:
        signature(work).bind("state", "run")
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{place}, {_path_of(work)}, must take (state, run): {error}.") from None
    return Change(UserNode(name=name, after=after, function=_path_of(work)), work)


def definition_of(work: Any) -> Any:
    """The function or class behind a function, a `partial` or an object."""
    work = getattr(work, "func", work)
    return work if hasattr(work, "__qualname__") else type(work)


def _path_of(work: Any) -> str:
    definition = definition_of(work)
    return f"{definition.__module__}:{definition.__qualname__}"


def _free_name(work: Any, taken: set[str]) -> str:
    """The function's name, with a number if the graph has a node of that name already."""
    name = candidate = definition_of(work).__name__.strip("<>")
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
