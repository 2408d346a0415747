"""Files that store each column's type."""
