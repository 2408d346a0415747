"""The model file: versioned JSON with no rows and no code. docs/model-file.md describes each field."""

from __future__ import annotations

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from betahat import __version__
from betahat.columns import PLAIN, ColumnType, Notation
from betahat.core.block import KEY_PERIOD
from betahat.core.double import Double
from betahat.core.moments import Moments
from betahat.core.solving import Solution
from betahat.errors import BetahatError
from betahat.fit import Fit
from betahat.fitting.counting import Counts
from betahat.fitting.model import Model
from betahat.formula.design import Design
from betahat.formula.levels import Levels
from betahat.formula.polynomials import Recurrence
from betahat.formula.structure import Spec, structure_of
from betahat.inference.covariance import KINDS, Choice, Covariance
from betahat.inference.wald import FTest
from betahat.output import MODEL_ENDINGS, PathLike, check_ending, check_target, write_text
from betahat.present.account import conventions
from betahat.sources.opening import open_table
from betahat.times import UTC, Zone

FORMAT, VERSION = "betahat model", 2
_DTYPES = {"f": "float64", "i": "int64", "b": "bool"}


def save(fit: Fit, path: PathLike, inputs: Any = ()) -> None:
    """Write a fit that `Fit.detached` has made."""
    check_target(path, inputs)
    check_ending(path, "A model", MODEL_ENDINGS)
    body = _encoded(_body(fit))
    head = {"format": FORMAT, "version": VERSION, "written_by": f"betahat {__version__}", "sha256": _checksum(body)}
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in (head | body).items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n", inputs)


def load(path: PathLike) -> Fit:
    """Read a model that `Fit.save` wrote. It predicts exactly as the original did, but holds no rows."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise BetahatError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise BetahatError(f"{path} is not a betahat model, or is cut off or damaged: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise BetahatError(f"{path} is not a betahat model. Write one with fit.save() or betahat fit --save.")
    version, checksum = document.pop("version", None), document.pop("sha256", None)
    document.pop("written_by", None)
    if type(version) is int and version > VERSION:
        raise BetahatError(
            f"{path} is a newer model file (version {version}) than this betahat reads ({VERSION}). Upgrade betahat."
        )
    damaged = f"{path} is damaged or has been edited: {{}}. Restore it, or fit and save the model again."
    if version not in (1, VERSION) or checksum != _checksum(document):
        raise BetahatError(damaged.replace("{}", "its checksum does not match"))
    try:
        with np.errstate(all="ignore"):
            return _checked(_fit(_decoded(document) if version == VERSION else _from_version_1(_decoded(document))))
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise BetahatError(damaged.replace("{}", f"its parts do not fit together ({error})")) from None


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _encoded(value: Any) -> Any:
    if isinstance(value, Double):
        return {"$high": _encoded(value.high), "$low": _encoded(value.low)}
    if isinstance(value, np.ndarray | np.bool_ | np.integer):
        flat = value.ravel().tolist()
        finite = value.dtype.kind != "f" or np.isfinite(value).all()
        return {
            "$type": _DTYPES[value.dtype.kind],
            "$shape": list(value.shape),
            "$values": flat if finite else _encoded(flat),
        }
    if isinstance(value, dict):
        return {key: _encoded(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(entry) for entry in value]
    return {"$float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decoded(value: Any) -> Any:
    """Lists come back as tuples, which the design's caches can hash."""
    if isinstance(value, list):
        return tuple(_decoded(entry) if isinstance(entry, list | dict) else entry for entry in value)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$float"}:
        return float(value["$float"])
    entries = {key: _decoded(entry) for key, entry in value.items()}
    if value.keys() == {"$type", "$shape", "$values"} and value["$type"] in _DTYPES.values():
        return np.array(entries["$values"], value["$type"]).reshape(entries["$shape"])
    return Double(entries["$high"], entries["$low"]) if value.keys() == {"$high", "$low"} else entries


def _fields(value: Any, *without: str) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.name not in without}


def _type_fields(column_type: ColumnType) -> dict[str, Any]:
    zone = None if column_type.zone is None else column_type.zone._asdict()
    return column_type._asdict() | {"zone": zone, "notation": column_type.notation._asdict()}


def _type(stored: dict[str, Any]) -> ColumnType:
    zone = None if stored["zone"] is None else Zone(**stored["zone"])
    return ColumnType(**stored)._replace(zone=zone, notation=Notation(**stored["notation"]))


def _from_version_1(body: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew only each column's kind, took every time for UTC, and repeated the keys of its probe."""
    spec = dict(body["spec"])
    kinds, _ = spec.pop("kinds"), spec.pop("required")
    spec["types"] = tuple(
        (name, _type_fields(ColumnType(kind, UTC if kind == "date" else None))) for name, kind in kinds
    )
    tests = structure_of(Spec(**spec)._replace(types=tuple((name, PLAIN[kind]) for name, kind in kinds))).level_tests
    if misread := [
        test.name for test in tests if dict(kinds)[test.name] == "boolean" and test.level not in ("True", "False")
    ]:
        spec["remarks"] = (
            f"The release that fitted this model never found {misread[0]} equal to any text. Fit it again.",
        )
    moments = body["moments"]
    if body["counts"]["rows"] > KEY_PERIOD:
        moments = moments | {"probe": moments["probe"] * np.nan}
    return body | {"spec": spec, "moments": moments}


def _body(fit: Fit) -> dict[str, Any]:
    model, design = fit.model, fit.model.design
    # Only the predictors' ranges are needed, and a response's would be two of the rows' values.
    is_predictor = np.arange(1 + design.layout.inputs) <= design.layout.dense
    ranges = {name: np.where(is_predictor, getattr(model.moments, name), 0.0) for name in ("low", "high")}
    counts = model.counts._replace(missing=list(model.counts.missing.items()))  # type: ignore[arg-type]
    return {
        "spec": design.structure.spec._asdict()
        | {"types": [(name, _type_fields(own)) for name, own in design.structure.spec.types]},
        "coefficients": {"names": fit.names, "estimates": fit.coef, "standard_errors": fit.se},
        "design": {
            "levels": {
                text: levels._asdict() | {"unused": sorted(levels.unused)} for text, levels in design.levels.items()
            },
            "learned": {text: recurrence._asdict() for text, recurrence in design.learned.items()},
            "scale": design.scale,
            "lead": design.lead_text,
        },
        "counts": counts._asdict(),
        "moments": _fields(model.moments, "layout") | ranges,
        "solution": _fields(model.solution),
        "error": model.error,
        "cov": fit.choice._asdict(),
        "covariances": [
            _fields(covariance, "small_sample")
            for covariance in fit.covariances[: 1 if fit.choice.kind == "classical" else None]
        ],
        "model_tests": [test._asdict() for test in fit.model_tests] if fit.choice.kind == "CR2" else None,
        "spread": None if fit.saved_spread is None else fit.saved_spread._asdict(),
        "spread_varies": fit.saved_spread_varies,
        "positional": fit.positional,
        "as_pandas": fit.as_pandas,
    }


def _fit(body: dict[str, Any]) -> Fit:
    from importlib.util import find_spec

    from betahat.checks.spread import Spread

    stored = body["design"]
    design = Design(
        structure_of(
            Spec(**body["spec"] | {"types": tuple((name, _type(own)) for name, own in body["spec"]["types"])})
        ),
        {text: Levels(**entry | {"unused": frozenset(entry["unused"])}) for text, entry in stored["levels"].items()},
        {text: Recurrence(**entry) for text, entry in stored["learned"].items()},
        stored["scale"],
        stored["lead"],
    )
    counts = Counts(**body["counts"] | {"missing": dict(body["counts"]["missing"])})
    model = Model(
        design, Moments(design.layout, **body["moments"]), counts, Solution(**body["solution"]), float(body["error"])
    )
    covariances = [Covariance(**entry | {"common_df": float(entry["common_df"])}) for entry in body["covariances"]]
    fit = Fit(
        model,
        covariances * (design.layout.responses // len(covariances)),
        bool(body["as_pandas"] and find_spec("pandas")),
        Choice(**body["cov"]),
        bool(body["positional"]),
        saved_spread=None if body["spread"] is None else Spread(**body["spread"]),
        saved_spread_varies=bool(body["spread_varies"]),
    )
    if body["model_tests"] is not None:
        tests = zip(body["model_tests"], fit.covariances, strict=True)
        fit.__dict__["model_tests"] = [FTest(float(t["f"]), int(t["df"]), float(t["df_resid"])) for t, _ in tests]
    if tuple(fit.names) != body["coefficients"]["names"]:
        raise ValueError("the coefficients are not the formula's")
    return fit


def _checked(fit: Fit) -> Fit:
    """The kernels trust the shapes that they are given, so a file must not be trusted for them."""
    model, structure = fit.model, fit.model.design.structure
    layout, moments, solution = model.design.layout, model.moments, model.solution
    count, chosen, responses, rank = len(fit.names), len(model.design.plan.chosen), layout.responses, model.rank
    expected = [
        (moments.products, (layout.regressors, layout.width)),
        *((value, (layout.width,)) for value in (moments.shift, moments.spread, solution.shift, model.design.units)),
        *((value, (1 + layout.inputs,)) for value in (moments.low, moments.high, moments.probe)),
        *(
            (value, (responses,))
            for value in (moments.squares, solution.sse, solution.total, np.empty(len(fit.covariances)))
        ),
        *((value, (count,)) for c in fit.covariances for value in (c.unit_se, c.df, solution.unit_se)),
        *((value, (rank, rank)) for c in fit.covariances for value in (c.middle, c.unseen) if value is not None),
        (solution.coef, (count, responses)),
        (solution.whitener, (chosen, chosen)),
        (solution.loadings, (count, chosen)),
    ]
    whole = model.design.levels.keys() == {node.text for node in structure.factors} == model.counts.levels.keys()
    whole &= model.design.learned.keys() == {node.text for node in structure.learned} and fit.choice.kind in KINDS
    if (
        not whole
        or any(value.shape != shape for value, shape in expected)
        or rank != len(model.basis.lead_weight) + solution.kept.sum()
    ):
        raise ValueError("an array has the wrong size")
    counts = (*model.counts[:4], *model.counts.missing.values(), model.counts.log_weights)
    words = (text for covariance in fit.covariances for text in (covariance.kind, covariance.label, *covariance.notes))
    if (
        not (
            all(type(n) in (int, float) and abs(n) < 1e30 for n in counts)
            and all(isinstance(text, str) for text in words)
        )
        or model.df_resid < 0
    ):
        raise ValueError("a count or a label is of the wrong kind")
    _rehearse(fit)
    return fit


def _rehearse(fit: Fit) -> None:
    """Use every part on a few empty rows, so that a fault shows now and not at some later call."""
    structure = fit.model.design.structure
    nothing = {
        name: np.full(3, "NaT", "M8[D]") if structure.kinds[name] == "date" else np.full(3, np.nan)
        for name in structure.fit_request.names
    }
    fit.predict(nothing), fit.tidy_columns(), fit.notes, conventions(fit.model.design), fit.adj_r2, fit.loglik
    if fit.model.design.layout.responses == 1:
        source, intervals = fit.intervals(
            open_table(nothing), 0.95, "prediction", "constant" if fit.saved_spread is None else "varying"
        )
        list(source.map(intervals, intervals.request()))
