"""Weights, devices and the compute thread. Importing this package loads no torch."""
