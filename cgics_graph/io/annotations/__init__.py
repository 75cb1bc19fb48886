"""Readers for labelling tools' files."""
