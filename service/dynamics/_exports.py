"""A stored system, written for `solve_ivp` or `deSolve`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpq.engine.expression._operators import called, numpy_import
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Node, Variable, fold
from gpq.service._records import StoredRun
from gpq.service._text import printable
from gpq.service.dynamics._columns import per
from gpq.service.dynamics._system import StoredSystem
from gpq.service.exports._expressions import Writer, call
from gpq.service.exports._r import r_texts
from gpq.service.outcomes._outcome import Expression

_PYTHON = '''"""The differential equations of gpq run {id}, for scipy.integrate.solve_ivp:

    solve_ivp(rates, (t[0], t[-1]), start, t_eval=t, method="LSODA", rtol=1e-8, atol=1e-10)

`start` has the STATES in their order. If there are INPUTS, add args=(...), with a number or a
function of time for each, and a max_step shorter than any pulse.
"""

{imports}
{comments}
STATES = {states!r}
INPUTS = {inputs!r}


def rates(t, y, *inputs):
    known = [value(t) if callable(value) else value for value in inputs]
    return _rates(*np.asarray(y, dtype=float), *np.asarray(known, dtype=float))


def _rates({names}):
    return [
        {rates},
    ]'''
_R = """# The differential equations of gpq run {id}, for deSolve:
#   source("model.R"); deSolve::ode(start, times, gpq_rates, parms, rtol = 1e-8, atol = 1e-10)
# `start` has gpq_states, by name or in their order. `parms` is NULL, or a list that names each of
# gpq_inputs, with a number or a function of time. Then set hmax shorter than any pulse.
{comments}
gpq_states <- {states}
gpq_inputs <- as.character({inputs})

gpq_rates <- function(t, y, parms = NULL) {{
  at <- if (setequal(names(y), gpq_states)) match(gpq_states, names(y)) else seq_along(y)
  input <- function(name) {{
    if (!name %in% names(parms)) stop("parms lacks the input '", name, "'.", call. = FALSE)
    if (is.function(parms[[name]])) parms[[name]](t) else parms[[name]]
  }}
  {steps}
  list(c({rates})[order(at)])
}}"""


def _comments(model: StoredSystem) -> str:
    lines = [f"The rates are {per(model.clock)}."]
    for column in model.used:
        (position,), level, _ = model.encoding.origin(column)
        feature, is_held = (
            model.encoding.inputs[position],
            model.system.held[column - len(model.states)],
        )
        codes = ", ".join(f"{code} for {label!r}" for code, label in enumerate(feature.levels))
        if level is not None:
            codes = f"1 where {feature.name!r} is {feature.levels[level]!r}, and else 0"
        between = "keeps its value until the next row" if is_held else "is interpolated linearly"
        name = model.encoding.names[column]
        lines.append(f"{name!r}{f' is {codes}. It' * bool(codes)} {between} in `gpq predict`.")
    return "\n".join(f"# {printable(line)}" for line in lines)


def _named(model: StoredSystem, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of `names` for all encoded columns: those of the states, and of the inputs in use."""
    return list(names[: len(model.states)]), [names[column] for column in model.used]


def to_python(run: StoredRun) -> str:
    model = StoredSystem.of(run)
    names = identifiers(model.encoding.names, called())
    states, inputs = _named(model, model.encoding.names)
    return _PYTHON.format(
        id=run.id,
        imports=numpy_import(),
        comments=_comments(model),
        states=states,
        inputs=inputs,
        names=", ".join(name for part in _named(model, names) for name in part),
        rates=",\n        ".join(str(replace(f, columns=names)) for f in model.system.rates),
    )


def to_r(run: StoredRun) -> str:
    model = StoredSystem.of(run)
    names = identifiers([f"x_{re.sub('[^A-Za-z0-9]+', '_', n)}" for n in model.encoding.names])

    def expression(node: Node, *operands: Expression) -> Expression:
        if isinstance(node, Variable):
            return names[node.position]
        return call(node, *operands) if isinstance(node, str) else node

    states, inputs = _named(model, names)
    rates = {
        f"d{name}": fold(rate._program, expression)
        for name, rate in zip(states, model.system.rates, strict=True)
    }
    steps = [f"{name} <- y[[at[{count}]]]" for count, name in enumerate(states, 1)]
    steps += [f"{name} <- input(gpq_inputs[{count}])" for count, name in enumerate(inputs, 1)]
    steps += [f"{name} <- {piece.text}" for name, piece in Writer(rates, "r").steps.items()]
    states, inputs = _named(model, model.encoding.names)
    return _R.format(
        id=run.id,
        comments=_comments(model),
        states=r_texts(states),
        inputs=r_texts(inputs),
        steps="\n  ".join(steps),
        rates=", ".join(rates),
    )
