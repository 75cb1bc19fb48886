"""The method, one file a node. Models and files are reached only through the run."""
