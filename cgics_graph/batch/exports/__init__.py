"""The parts of an export: its formats, its split, and its account of what it wrote."""
