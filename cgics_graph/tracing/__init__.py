"""The record of a run, and ways to look at it."""
