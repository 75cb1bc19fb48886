import asyncio
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from mcp import ClientSession, StdioServerParameters, stdio_client
from PIL import Image
from pycocotools.mask import decode

from cgics_graph import fit
from cgics_graph.agents.mcp import mcp_server
from cgics_graph.agents.served import served
from cgics_graph.agents.tool import segment_tool
from cgics_graph.errors import InputError
from cgics_graph.testing import ScriptedProposer
from tests.helpers import dog_graph, dog_segmenter, toy_files
from tests.test_hosting import THREAD, saver

ARGUMENTS = {"query": "query.png", "reference_image": "ref.png", "reference_mask": "mask.png"}


def call(**changes):
    tools = StateGraph(MessagesState).add_node("tools", ToolNode([segment_tool(dog_graph())])).add_edge(START, "tools")
    asked = AIMessage("", tool_calls=[{"name": "segment_by_example", "args": ARGUMENTS | changes, "id": "1"}])
    return tools.compile(checkpointer=saver()).invoke({"messages": [asked]}, THREAD | {"recursion_limit": 2})[
        "messages"
    ][-1]


def test_the_tool_gives_the_model_a_summary_and_keeps_the_mask():
    toy_files()
    message = call()
    assert message.content.startswith('Found "dog"') and len(message.content) < 200
    assert message.artifact["mask"].sum() == 1000
    assert "outside the folders" in call(query="../elsewhere.png").content


def test_the_mcp_server_with_the_official_client(tmp_path, server, tiny_sam3):
    root = tmp_path / "root"
    root.mkdir()
    toy_files(root), toy_files(tmp_path)
    (root / "link.png").symlink_to(tmp_path / "query.png")
    (root / "up").symlink_to(tmp_path)
    options = ["--backend", "sam3", "--set", f"segmenter.weights={tiny_sam3}", "--set", "search.absence=false"]
    options += ["--base-url", server.mllm["base_url"], "--model", "m"]
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "cgics_graph", "mcp", "--root", str(root), *options]
    )
    refused = [{"query": "../query.png"}, {"query": "link.png"}, {"reference_mask": str(tmp_path / "mask.png")}]
    refused += [{"save_mask": "up/new.png"}, {"save_mask": "mask.png"}]

    async def talk():
        async with stdio_client(command, errlog=sys.__stderr__) as streams, ClientSession(*streams) as session:
            await session.initialize()
            (tool,) = (await session.list_tools()).tools
            return [await session.call_tool(tool.name, ARGUMENTS | c) for c in [{"save_mask": "out.png"}, *refused]]

    good, *bad = asyncio.run(talk())
    assert [part.type for part in good.content] == ["text", "image"] and not good.is_error
    assert np.asarray(Image.open(root / "out.png")).shape == (96, 128)
    assert all(result.is_error for result in bad) and not Path("new.png").exists()
    assert ["outside the folders" in result.content[0].text for result in bad] == [True] * 4 + [False]


NO_EXAMPLE = {"reference_image": None, "reference_mask": None}
TWO_CLASSES = [
    {"image": "ref.png", "mask": "mask.png", "label": "dog", "points": []},
    {"image": "ref.png", "box": [[70, 10, 90, 30], [100, 60, 120, 90]], "label": "bone"},
]


def test_the_tool_takes_several_references_boxes_and_classes():
    toy_files()
    message = call(**NO_EXAMPLE, references=TWO_CLASSES)
    assert list(message.artifact["classes"]) == ["dog", "bone"]
    assert len(message.artifact["classes"]["bone"]["trace"].references[0].boxes) == 2
    assert message.content.startswith('Class "dog": Found "dog"')
    assert '\nClass "bone": ' in message.content
    assert list(call(**NO_EXAMPLE, references=TWO_CLASSES, label=["bone"]).artifact["classes"]) == ["bone"]


def test_the_tool_takes_several_profiles_and_their_classes_do_not_overlap():
    references = toy_files()["references"]
    for name in ("old.json", "new.json"):
        fit(references, proposer=ScriptedProposer(["dog"]), segmenter=dog_segmenter()).save(name)
    assert call(**NO_EXAMPLE, profile="old.json").artifact["mask"].sum() == 1000
    classes = call(**NO_EXAMPLE, profile=["old.json", "new.json"]).artifact["classes"]
    assert {label: found["mask"].sum() for label, found in classes.items()} == {"old/target": 1000, "new/target": 0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"references": [{"image": "ref.png", "mask": "../mask.png"}]}, "outside the folders"),
        (NO_EXAMPLE | {"profile": ["../a.json", "b.json"]}, "outside the folders"),
        ({"reference_image": None}, "need reference_image"),
        ({"references": [{"image": "ref.png", "boxes": [[1, 1, 30, 30]]}]}, "boxes"),
    ],
)
def test_the_tool_tells_the_model_what_was_wrong(changes, message):
    toy_files()
    answer = call(**changes)
    assert answer.status == "error"
    assert message in answer.content


def test_mcp_takes_several_references():
    toy_files()
    arguments = {"query": "query.png", "references": TWO_CLASSES}
    result = asyncio.run(mcp_server(["."], dog_graph()).call_tool("segment_by_example", arguments))
    assert 'Class "bone"' in result.content[0].text


def as_a_server_holds_it():
    return served(dog_graph(checkpointer=None)).copy({"checkpointer": InMemorySaver()})


def test_the_served_graph_returns_plain_values_and_streams_its_concepts():
    graph, given = as_a_server_holds_it(), toy_files()
    out = json.loads(json.dumps(asyncio.run(graph.ainvoke(given, THREAD))))
    assert decode(out["mask"]).sum() == 1000
    assert out["classes"]["target"]["concept"] == "dog"
    assert "dog" in [event["phrase"] for event in graph.stream(given, THREAD, stream_mode="custom")]
    assert json.dumps(list(graph.stream(given, THREAD, stream_mode=["values", "updates"])))
    assert "array(" not in str(list(graph.stream(given, THREAD, stream_mode="updates", subgraphs=True)))
    assert "references" in json.dumps(graph.get_input_jsonschema())
    assert "search" in graph.get_context_jsonschema()["properties"]
    with pytest.raises(InputError, match="Did you mean 'label'"):
        graph.invoke(given | {"lable": "dog"}, THREAD)


def test_the_served_graph_takes_a_context_and_pauses_for_review():
    graph, context = as_a_server_holds_it(), {"search": {"review": True}}
    assert graph.invoke(toy_files(), THREAD, context=context)["__interrupt__"][0].value["concept"] == "dog"
    assert graph.invoke(Command(resume="cat"), THREAD, context=context)["concept"] == "cat"
