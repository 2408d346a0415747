"""A file for each check: from what the searches found to a `Finding`, with a remedy that was tried."""
