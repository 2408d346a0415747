"""A column of any container in memory as `Values`: an adapter for each library, and one meaning for all."""
