"""Accuracy and robustness, measured as the paper does. The graph never sees a category or a true query mask."""
