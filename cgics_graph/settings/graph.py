"""The `graph` section: a variant of the graph, as import paths. Nothing is imported until a graph is built."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cgics_graph.settings.sections import Section


def _import_path(path: str) -> str:
    path = path.strip()
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise ValueError(f"{path!r} is not an import path such as 'my_package.my_module:my_function'")
    return path


ImportPath = Annotated[str, AfterValidator(_import_path)]
OneOrMore = BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)


class GraphSettings(Section):
    nodes: dict[str, ImportPath] = Field(default={})
    after: dict[str, Annotated[list[ImportPath], OneOrMore]] = Field(default={})
    segmenter: ImportPath | None = None
    proposer: ImportPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _dotted_names(cls, values: Any) -> Any:
        """`--set graph.nodes.prune=...` arrives under the one name "nodes.prune"."""
        if not isinstance(values, Mapping):
            return values
        nested = {name: value for name, value in values.items() if "." not in name}
        for name in values.keys() - nested.keys():
            table, _, node = name.partition(".")
            if isinstance(entries := nested.get(table, {}), Mapping):
                nested[table] = {**entries, node: values[name]}
        return nested
