"""A LangChain tool: the model reads a short summary, and the mask stays in the artifact."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from cgics_graph import topology
from cgics_graph.agents.request import SegmentRequest
from cgics_graph.errors import CgicsError, InputError
from cgics_graph.state import ClassOutput, Output
from cgics_graph.tracing.wording import headline

NAME = "segment_by_example"
DESCRIPTION = (
    "Find in a photo the same kind of thing as is marked in example photos, for one class or several. "
    "Says whether each is there, and gives each instance's box."
)
_LISTED = 10


def checked_roots(roots: Sequence[str | Path]) -> list[Path]:
    folders = [Path(root).expanduser().resolve() for root in roots]
    if not folders or not all(folder.is_dir() for folder in folders):
        raise InputError(f"Roots must be folders that exist; got {', '.join(map(str, roots)) or 'none'}.")
    return folders


def summarise(answer: Output) -> str:
    """A few lines for each class."""
    if len(answer["classes"]) == 1:
        return _about(answer)
    return "\n".join(
        f"Class {json.dumps(label, ensure_ascii=False)}: {_about(found)}" for label, found in answer["classes"].items()
    )


def _about(found: ClassOutput) -> str:
    mask, instances = found["mask"], found["instances"]
    lines = [f"{headline(found['trace'])}."]
    if instances:
        lines.append(f"The mask covers {mask.mean():.1%} of the {mask.shape[1]} x {mask.shape[0]} photo.")
        lines += [f"Box {list(instance.box)}, score {instance.score:.2f}." for instance in instances[:_LISTED]]
    if len(instances) > _LISTED:
        lines.append(f"{len(instances) - _LISTED} more are not listed.")
    return "\n".join(lines)


def segment_tool(graph: Any = None, roots: Sequence[str | Path] | None = (".",)) -> BaseTool:
    """The graph as a LangChain tool.

    Args:
        graph: What `build_graph` returned. By default, the package's own `graph`.
        roots: A model chooses the paths, so only files under these folders are read. None allows any file.

    Example:
        agent = create_agent(chat_model, tools=[segment_tool(roots=["photos"])])
    """
    graph = topology.graph if graph is None else graph
    folders = None if roots is None else checked_roots(roots)

    def segment(**arguments: Any) -> tuple[str, Output]:
        try:
            answer = SegmentRequest(**arguments).run(graph, folders)
        except CgicsError as error:
            raise ToolException(str(error)) from error
        return summarise(answer), answer

    return StructuredTool.from_function(
        segment,
        name=NAME,
        description=DESCRIPTION,
        args_schema=SegmentRequest,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )
