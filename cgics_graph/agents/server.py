"""The graph for `langgraph dev` and LangGraph's server, which bring a checkpointer of their own."""

from cgics_graph.agents.served import served
from cgics_graph.topology import build_graph

graph = served(build_graph(checkpointer=None))
