"""One call: its input, its record, and fitting into a host's graph."""
