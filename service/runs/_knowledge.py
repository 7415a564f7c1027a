"""Parameters that name columns: from the user's columns to those of the encoded matrix."""

import ast
import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._parsing import parse, parse_definitions, parse_form
from gpq.engine.expression._printing import identifiers
from gpq.service._records import Json
from gpq.service._text import listing, unknown
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding

COLUMN_PARAMETERS = ("groups", "cutpoints", "formula")


def check_names(params: Json, encoding: Encoding) -> None:
    if "formula" in params:
        parse(params["formula"], encoding.names)
    groups, cutpoints = params.get("groups") or (), params.get("cutpoints") or ()
    for key, names, valid in [
        (
            "groups",
            [name for group in groups for name in group],
            [*encoding.names_by_feature, *encoding.names],
        ),
        ("cutpoints", cutpoints, encoding.names),
    ]:
        for name in names:
            if name not in valid:
                raise InputError(f"`{key}`: {unknown('column', str(name), valid)}")


def encoded(params: Json, encoding: Encoding) -> Json:
    """With `groups` over encoded columns. Any other column is a group, one-hot or not."""
    if "groups" not in params:
        return params
    parts, present = encoding.names_by_feature, set(encoding.names)
    groups = [
        # A category can be missing from the training rows.
        [part for name in group for part in parts.get(name, [name]) if part in present]
        for group in params["groups"] or ()
    ]
    named = {name for group in groups for name in group}
    groups += [[name for name in names if name not in named] for names in parts.values()]
    return {**params, "groups": [list(dict.fromkeys(group)) for group in groups if group]}


KNOWLEDGE = ("form", "guesses", "require", "monotone", "units", "define")
_LONGEST_SYMBOL = 2


def encoded_knowledge(params: Json, encoding: Encoding, whole: Encoding) -> Json:
    """`encoding` is of the training rows, which may lack some categories of the `whole`."""
    present, found = set(encoding.names), dict[str, Any]()
    if units := params.get("units"):
        found["units"] = {name: unit for name, unit in units.items() if name in present}
    if names := params.get("require"):
        parts = (part for name in names for part in _required(name, encoding, whole))
        found["require"] = [part for part in dict.fromkeys(parts) if part in present]
    if directions := params.get("monotone"):
        found["monotone"] = {_directed(name, whole): way for name, way in directions.items()}
    absent = {alias for alias, name in _by_alias(whole).items() if name not in present}
    for key in filter(params.get, ["form", "formula"]):
        found[key] = _zeroed(params[key], absent)
    if params.get("guesses"):
        found["guesses"] = [_zeroed(text, absent) for text in params["guesses"]]
    return {**params, **found}


def check_knowledge(params: Json, encoding: Encoding, others: Collection[str]) -> Iterator[str]:
    """Gives notes. `others` are the file's columns that are none of the method's predictors."""
    from gpq.engine.symbolic._search import read_form
    from gpq.engine.symbolic._vocabulary import Vocabulary

    defined = parse_definitions(params.get("define") or {})
    Vocabulary(functions=(), defined=defined).check_columns(encoding.names)
    for key, texts in ("form", [params.get("form")]), ("guesses", params.get("guesses") or ()):
        for text in filter(None, texts):
            words = set(re.findall(r"\w+", text))
            unused = [alias for alias in _by_alias(encoding) if alias not in words]
            for name in parse_form(text, encoding.names, key, defined).unknowns:
                if problem := _mistaken(name, encoding, others) or _misspelt(name, unused):
                    raise InputError(f"`{key}` has {name!r}, which {problem}.")
            if constants := read_form(text, encoding.names, key, defined).unknowns:
                yield f"in {text[:60]!r}, the constants to fit are {', '.join(constants)}"


def check_form_fits(params: Json, encoding: Encoding) -> None:
    """That the `form` agrees with the other parameters, which are encoded."""
    from gpq.engine._units import TableUnits, read_unit
    from gpq.engine.symbolic._forms import check_form, read_bounds, read_per_group

    names, given, units = encoding.names, params.get("units") or {}, None
    if given or params.get("target_units"):
        of_columns = [read_unit(given.get(name, ""), name) for name in names]
        units = TableUnits(of_columns, read_unit(params.get("target_units") or "", "the target"))
    required = [names.index(name) for name in params.get("require") or ()]
    defined = parse_definitions(params.get("define") or {})
    check_form(form := parse_form(params["form"], names, "form", defined), names, required, units)
    read_bounds(params.get("bounds") or {}, form.unknowns)
    if per_group := params.get("per_group"):
        read_per_group(per_group, form.unknowns)


def check_groups(dataset: Dataset) -> None:
    """That the dataset suits `per_group`."""
    from gpq.engine.symbolic._regressor import NO_IMPUTATIONS

    if dataset.pairing:
        raise InputError("`per_group` needs one group for each row, and a pair has two. Remove it.")
    if dataset.groups is None or not dataset.groups.any():
        raise InputError(
            "`per_group` needs two or more groups. Name the column of runs, samples or patients as "
            "the dataset's `group`, or with --group."
        )
    if dataset.imputes_multiply and any(np.isnan(c.values).any() for c in dataset.features):
        raise InputError(f"`per_group` {NO_IMPUTATIONS}")


def _by_alias(encoding: Encoding) -> dict[str, str]:
    return dict(zip(identifiers(encoding.names), encoding.names, strict=True))


def _column(name: object, encoding: Encoding, key: str) -> str:
    """A predictor or an encoded column, by its name or as formulas print it."""
    valid = [*encoding.names_by_feature, *encoding.names]
    if not isinstance(name, str):
        raise InputError(f"`{key}` has {name!r}. Give the names of columns, each in quotes.")
    if name not in valid and name not in _by_alias(encoding):
        raise InputError(f"`{key}`: {unknown('predictor', name, dict.fromkeys(valid))}")
    return name if name in valid else _by_alias(encoding)[name]


def _required(name: object, encoding: Encoding, whole: Encoding) -> list[str]:
    """Every category but one, which the others determine."""
    column = _column(name, whole, "require")
    feature = next((known for known in encoding.features if known.name == column), None)
    if feature is None:
        return [column]
    parts = encoding.names_by_feature[column]
    if feature.kind != "one_hot" or feature.reference is not None or feature.unpooled:
        return parts
    return [part for place, part in enumerate(parts) if place % len(feature.levels)]


def _directed(name: str, encoding: Encoding) -> str:
    column = _column(name, encoding, "monotone")
    for feature in encoding.features:
        parts = encoding.names_by_feature[feature.name]
        if feature.kind == "one_hot" and column in (feature.name, *parts):
            raise InputError(
                f"`monotone`: the categories of {feature.name!r} have no order. Give them one "
                f"under the dataset's `ordinal`, and name {feature.name!r} itself."
            )
        if column == feature.name and column not in parts:
            raise InputError(f"`monotone`: for pairs, name {listing(parts)} in place of {name!r}.")
    return column


def _mistaken(name: str, encoding: Encoding, others: Collection[str]) -> str | None:
    """Why a name that would be fitted as a constant was probably meant as a column."""
    for feature in encoding.features:
        parts = encoding.names_by_feature[feature.name]
        usable = listing(
            [alias for alias, column in _by_alias(encoding).items() if column in parts]
        )
        if name in identifiers([feature.name]):
            kind = "is a column of categories" if feature.kind == "one_hot" else "has two sides"
            return f"{kind}. Use {usable}"
        if feature.reference and name in identifiers([f"{feature.name}_{feature.reference}"]):
            return f"is the reference category, and so has no column. Use {usable}"
    if name in identifiers(list(others)):
        return (
            "is a column, but no predictor of this method. Make it one, or if it is meant as a "
            "constant to fit, give that another name"
        )
    return None


def _misspelt(name: str, columns: Collection[str]) -> str | None:
    """Short names are left alone, since a constant `K` may well stand beside a column `k`."""
    by_case = {column.lower(): column for column in columns}
    near = difflib.get_close_matches(name.lower(), by_case, n=1, cutoff=0.8)
    if (
        not near
        or len(name) <= _LONGEST_SYMBOL
        or re.fullmatch(rf"{re.escape(near[0])}_?\d+", name.lower())
    ):
        return None
    return (
        f"is no column, but is spelt nearly as {by_case[near[0]]!r}. Correct it, or if it is meant "
        "as a constant to fit, give that another name"
    )


def _zeroed(text: str, names: Collection[str]) -> str:
    """A category that no training row has is 0, and must not be taken for a constant to fit."""

    class Zeroing(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(0) if node.id in names else node

    if not names:
        return text
    return ast.unparse(Zeroing().visit(ast.parse(" ".join(text.split()), mode="eval")))
