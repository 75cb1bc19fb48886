"""SAM3: our composition of transformers' modules, and an adapter on Meta's package."""
