"""Arrays, frames, files and Dask collections as chunks, and the running of folds over them."""
