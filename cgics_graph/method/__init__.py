"""The paper as pure code: no model, network or file."""
