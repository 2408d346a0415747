"""Delimited files and sheets, from their bytes to a source: where the table lies, and how each column is spelt."""
