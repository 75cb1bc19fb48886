"""The `lite` back end: small ungated models in place of SAM3."""
