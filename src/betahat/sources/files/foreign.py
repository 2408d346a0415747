"""Naming the files that hold data in a form that betahat does not read."""

from __future__ import annotations

import re

from betahat.errors import BetahatError
from betahat.sources.files.locating import File

_DATABASE = "Pass the result of a query in Python, such as a DuckDB relation, or export the table as CSV or Parquet"
_FORMATS = {
    rb"SQLite format 3\0": ("an SQLite database", _DATABASE),
    rb"(?s).{8}DUCK[\x00-\x7f]\0": ("a DuckDB database", _DATABASE),
    rb"\0\x01\0\0Standard (Jet|ACE) DB": ("an Access database", "Export the table as CSV or Excel"),
    rb"X\n\0\0\0[\x02\x03]|RD[AX][23]\n": ("an R data file (.rds or .RData)", "In R, save the table with write.csv()"),
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*\[)': (
        "JSON",
        "In Python, open it with pl.read_json() or pl.read_ndjson(), and pass that as the data",
    ),
    rb"\x80[\x02-\x05]": ("a Python pickle", "Load it in Python, and pass the frame as the data"),
    rb"\x93NUMPY": ("a NumPy array", "Load it with np.load(), and call bh.ols(X, y)"),
    rb"\x89HDF|MATLAB 5": ("an HDF5 or MATLAB file", "Load it in Python, and pass the arrays or the frame"),
    rb"ORC\W|Obj\x01": ("an ORC or Avro file", "Load it in Python, and pass the frame as the data"),
    rb"%PDF-|(?i:(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table))": (
        "a PDF, HTML or XML document",
        "Save its table as CSV",
    ),
    rb"(?s).{257}ustar": ("a tar archive", "Unpack it, and name the folder"),
    rb"PAR1\x15|ARROW1\0|PK\x03\x04|<stata_dta>|\$FL[23]@": ("a compressed file that is not text", "Decompress it"),
}


def refuse_other_formats(file: File, first_bytes: bytes) -> None:
    for signature, (name, way_out) in _FORMATS.items():
        if re.match(signature, first_bytes):
            raise BetahatError(f"{file.label} is {name}, which betahat does not read. {way_out}.")
