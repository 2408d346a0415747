"""Text for an output that cannot hold every sign, such as a redirected one on Windows."""

from __future__ import annotations

import codecs
import sys
import unicodedata

_STAND_INS = dict(zip("−×·–’¯ˆ⎡⎢⎣⎤⎥⎦⋮⋱⁻≈", "-x*-'-^[[[]]]:.-~", strict=True)) | {
    "Σ": "sum ", "∂": "d", "∇": "grad ", "√": "sqrt", "±": "+/-", "≥": ">=", "≤": "<=", "≠": "!=", "→": "->",
    "⇒": "=>", "⋯": "...", "σ": "sigma", "ρ": "rho", "χ": "chi", "β": "beta", "∞": "inf", "‖": "||", "⁄": "/",
    "✓": "ok", "✗": "!!", "\u0304": "bar", "\u0302": "hat",
}  # fmt: skip
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ"


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text, place = error.object, error.start
    parts = unicodedata.normalize("NFKD", _STAND_INS.get(text[place], text[place]))
    plain = "".join(_STAND_INS.get(own, own) for own in parts).encode("ascii", "ignore").decode()
    starts_power = text[place] in _RAISED and text[place - 1] not in _RAISED
    return "^" * starts_power + (plain or text[place].encode("ascii", "backslashreplace").decode()), place + 1


codecs.register_error("betahat.spelt_out", _spelt_out)


def for_standard_output(text: str) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "betahat.spelt_out").decode(encoding)
