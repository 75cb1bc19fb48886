"""An agent that can segment by example.

python examples/host_agent.py BASE_URL MODEL "Is the kind of thing that dog.png marks in dog.jpg in park.jpg?"
"""

import os
import sys
from typing import Any

from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import OpenAI

from cgics_graph.agents.tool import segment_tool

base_url, model, question = sys.argv[1:]
client = OpenAI(base_url=base_url, api_key=os.environ.get("AGENT_API_KEY", "none"))
tool = segment_tool()


def think(state: MessagesState) -> dict[str, Any]:
    messages, tools = convert_to_openai_messages(state["messages"]), [convert_to_openai_tool(tool)]
    reply = client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
    calls = [call.model_dump() for call in reply.tool_calls or []]
    return {"messages": [AIMessage(reply.content or "", additional_kwargs={"tool_calls": calls})]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([tool]))
agent = (
    builder.add_edge(START, "think")
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
)

messages = agent.invoke({"messages": [("user", question)]})["messages"]
print(messages[-1].content)
for message in messages:
    if artifact := getattr(message, "artifact", None):  # the model never saw this
        print(f"A mask of {artifact['mask'].sum()} pixels")
