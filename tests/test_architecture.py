"""Which module may reach which, through any chain of imports. Imports in functions and for typing count too."""

import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

PACKAGE = "cgics_graph"
BASICS = {"errors", "settings", "masks", "cache", "log", "forks"}
USERS = {"batch", "evaluation", "agents", "web", "cli", "testing", "__main__"}
THE_GRAPH = {"topology", "state", "nodes", "runtime", "profiles"}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / PACKAGE).rglob("*.py")
}


@cache
def imports(module):
    names = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import, which this test cannot follow"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {member if member in FILES else node.module for member in members}
    return names


def chains_from(start):
    """Everything that `start` reaches, each with a shortest chain of imports that leads to it."""
    chains = {start: start}
    queue = [start]
    for module in queue:
        # Importing a module runs its packages too. The root's names are lazy, so it counts only where it is named.
        packages = {module.rsplit(".", depth)[0] for depth in range(1, module.count("."))}
        for name in sorted((imports(module) | packages) - chains.keys()):
            chains[name] = f"{chains[module]} -> {name}"
            if name in FILES:
                queue.append(name)
    return chains


def room(module):
    """Our module's room, or another library's name."""
    first, _, rest = module.partition(".")
    return rest.partition(".")[0] if first == PACKAGE else first


ROOMS = {room(module) for module in FILES} - {""}


def test_there_is_no_import_circle():
    order = TopologicalSorter({module: imports(module) & FILES.keys() for module in FILES}).static_order()
    assert set(order) == set(FILES)


@pytest.mark.parametrize(
    ("rooms", "forbidden"),
    [
        (BASICS, ROOMS - BASICS),
        ({"method"}, (ROOMS - BASICS - {"method"}) | {"torch", "transformers", "openai", "langgraph"}),
        ({"io"}, ROOMS - BASICS - {"io"}),
        ({"models"}, ROOMS - BASICS - {"models", "io"}),
        ({"mllm", "segmenters", "prompts", "tracing"}, THE_GRAPH),
        (ROOMS - USERS, USERS),
        (ROOMS - {"testing"}, {"testing"}),
    ],
    ids=["basics", "method", "io", "models", "back ends", "users", "fakes"],
)
def test_dependencies_point_one_way(rooms, forbidden):
    modules = [module for module in FILES if room(module) in rooms]
    broken = [chain for module in modules for name, chain in chains_from(module).items() if room(name) in forbidden]
    assert modules
    assert broken == []


def test_nodes_reach_models_and_files_only_through_the_run():
    used = {room(name) for module in FILES if room(module) in ("nodes", "method") for name in imports(module)}
    assert not used & {"torch", "transformers", "openai", "httpx2", "pathlib", "os", "models"}


def test_an_indirect_import_is_followed():
    chains = chains_from("cgics_graph.nodes.prune")
    assert chains["cgics_graph.io.files"].count("->") > 1
