"""Labelling a folder: resumable, on one machine or many."""
