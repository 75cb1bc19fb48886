"""Fitting once, and the file that keeps the result."""
