"""Searches of the sample for outliers, curves, uneven spread and odd shapes. `diagnosis` takes them in turn."""
