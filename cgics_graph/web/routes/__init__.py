"""The page's requests. Each turns JSON into one call on `batch` or the workspace, and the outcome into JSON."""
