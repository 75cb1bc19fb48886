"""The graph as a tool for other agents."""
