"""The parts of a page in each format."""
