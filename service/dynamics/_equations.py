"""A system as it is shown: its equations, constants and rivals, and their record in JSON."""

import math
from collections.abc import Iterator, Sequence

from gpq.engine._curve_fit import Constant
from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, StoredRun
from gpq.service._text import counted, number
from gpq.service.dynamics._columns import per
from gpq.service.dynamics._system import StoredSystem, equations_of
from gpq.service.reports._constant_text import error_text, value_text
from gpq.service.reports._document import (
    Block,
    Equation,
    Note,
    Table,
)

_CLOSE_NATS = 3.0


def equation_blocks(model: StoredSystem, id: int, exact: bool, on_screen: bool) -> Iterator[Block]:
    for state, (left, rate) in zip(model.states, equations_of(model.system.rates), strict=True):
        text, caption = str(rate) if exact else rate.text(), f"Rate of {state}, {per(model.clock)}:"
        yield Equation(caption, text, rate.aliases, exact, rate, left, on_screen=on_screen)
    for total in model.conserved:
        caption = "The equations keep this sum constant:"
        yield Equation(caption, total.text(), total.aliases, formula=total, on_screen=on_screen)
    for feature in model.inputs:
        if feature.kind in ("ordinal", "scale"):
            codes = ", ".join(f"{level!r} = {code}" for code, level in enumerate(feature.levels))
            yield Note(f"The column {feature.name!r} is coded {codes}.", on_screen=on_screen)
    if close := sum(nats < _CLOSE_NATS for _, nats in model.rivals):
        yield Note(
            f"The data do not settle these equations: {counted(close, 'other system')} would fit "
            f"about as well. See `gpq show {id} --full`.",
            on_screen=on_screen,
        )


def constant_blocks(model: StoredSystem, on_screen: bool) -> Iterator[Block]:
    def cells(value: float, error: float | None) -> list[str]:
        if error is None:
            return [f"{value:.10g}", "rounded"]
        constant = Constant(value=value, standard_error=math.inf if math.isnan(error) else error)
        return [value_text(constant), error_text(constant)]

    rows = []
    for state, term, value, error, inner in model.terms:
        rows.append([model.states[state], term.text(), "coefficient", *cells(value, error)])
        rows += [["", "", "in the term", *cells(*constant)] for constant in inner]
    if rows:
        header = ["rate of", "term", "constant", "value", "standard error"]
        yield Table(header, rows, "<<<>", on_screen=on_screen)
        text = "The standard errors take the equations as given."
        if len({str(term.term) for term in model.terms}) < len(model.terms):
            text += " They do not assume that a shared term has one coefficient in all rates."
        yield Note(text, on_screen=on_screen)


def rival_blocks(model: StoredSystem) -> Iterator[Block]:
    rows = [
        [number(nats, 1) * (not state), f"{left} = {rate.text()}"]
        for rates, nats in model.rivals
        for state, (left, rate) in enumerate(equations_of(rates))
    ]
    if rows:
        yield Table(["nats behind", "rival system"], rows, "><")
        yield Note(
            f"A rival within about {_CLOSE_NATS:g} nats fits as well for its size. Trajectories "
            "from other starts tell such systems apart."
        )


def run_record(run: StoredRun) -> Json:
    return system_record(StoredSystem.of(run))


def system_record(model: StoredSystem) -> Json:
    def texts(rates: Sequence[Formula]) -> dict[str, str]:
        return dict(zip(model.states, map(str, rates), strict=True))

    return {
        "time": model.clock,
        "states": model.states,
        "equations": texts(model.system.rates),
        "aliases": dict(pair for rate in model.system.rates for pair in rate.aliases.items()),
        "terms": [
            {"state": model.states[s], "term": str(t), "coefficient": c, "standard_error": error}
            | {"inner": [{"value": value, "standard_error": e} for value, e in inner]}
            for s, t, c, error, inner in model.terms
        ],
        "conserved": list(map(str, model.conserved)),
        "rivals": [{"equations": texts(rival), "nats": nats} for rival, nats in model.rivals],
    }
