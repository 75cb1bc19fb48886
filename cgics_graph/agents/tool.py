"""A LangChain tool: the model reads a short summary, and the mask stays in the artifact."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import BaseModel, Field

from cgics_graph.errors import CgicsError, InputError
from cgics_graph.io.files import confined_to
from cgics_graph.topology import graph as default_graph
from cgics_graph.tracing.wording import headline

NAME = "segment_by_example"
DESCRIPTION = (
    "Find in a photo the same kind of thing as is marked in an example photo. Says whether it is there, "
    "and gives each instance's box."
)
_LISTED = 10


class SegmentRequest(BaseModel):
    query: str = Field(description="Path of the photo to search.")
    reference_image: str | None = Field(None, description="Path of the example photo.")
    reference_mask: str | None = Field(None, description="Path of its mask image or annotation file.")
    reference_box: list[float] | None = Field(None, description="In place of a mask: x0, y0, x1, y1 in pixels.")
    profile: str | None = Field(None, description="In place of an example: the path of a fitted profile.")
    label: str | None = Field(None, description="The class, where the mask or profile has several.")

    def run(self, graph: Any, roots: Sequence[Path] | None) -> dict[str, Any]:
        """With `roots`, a relative path starts at the first, and nothing outside them is read."""

        def place(name: str | None) -> Path | None:
            return None if name is None else (roots[0] if roots else Path()) / name

        given: dict[str, Any] = {"query": place(self.query), "profile": place(self.profile), "label": self.label}
        if self.reference_image:
            marked = {"mask": place(self.reference_mask), "box": self.reference_box}
            given["references"] = [{"image": place(self.reference_image), **marked}]
        with confined_to(roots):
            return graph.invoke(given)


def checked_roots(roots: Sequence[str | Path]) -> list[Path]:
    folders = [Path(root).expanduser().resolve() for root in roots]
    if not folders or not all(folder.is_dir() for folder in folders):
        raise InputError(f"Roots must be folders that exist; got {', '.join(map(str, roots)) or 'none'}.")
    return folders


def summarise(answer: Mapping[str, Any]) -> str:
    mask, instances = answer["mask"], answer["instances"]
    lines = [f"{headline(answer['trace'])}."]
    if instances:
        lines.append(f"The mask covers {mask.mean():.1%} of the {mask.shape[1]} x {mask.shape[0]} photo.")
        lines += [f"Box {list(instance.box)}, score {instance.score:.2f}." for instance in instances[:_LISTED]]
    return "\n".join(lines)


def segment_tool(graph: Any = default_graph, roots: Sequence[str | Path] | None = (".",)) -> BaseTool:
    """A model chooses the paths, so they are confined to `roots`: the working folder, unless you say so."""
    folders = None if roots is None else checked_roots(roots)

    def segment(**arguments: Any) -> tuple[str, dict[str, Any]]:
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
