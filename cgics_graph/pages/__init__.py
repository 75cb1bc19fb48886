"""Every offline HTML page."""
