"""The parts of a page in each format. A format is imported only when it is asked for."""
