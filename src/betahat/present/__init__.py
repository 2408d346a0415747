"""Words, tables and pictures. Nothing here computes a statistic."""
