import asyncio
import sys
from pathlib import Path

import numpy as np
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from mcp import ClientSession, StdioServerParameters, stdio_client
from PIL import Image

from cgics_graph.agents.tool import segment_tool
from tests.helpers import dog_graph, toy_files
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
