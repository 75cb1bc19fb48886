"""The graph for `langgraph dev` and LangGraph's server, which bring a checkpointer of their own."""

from cgics_graph.topology import build_graph

graph = build_graph(checkpointer=None)
