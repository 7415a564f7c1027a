"""Sums of terms and fitted formulas as plain arrays. Restore them within `restoring`."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, islice

import numpy as np

from gpq.engine._resuming import State, require, restored_programs, saved_programs
from gpq.engine.expression._program import Program
from gpq.engine.kernels._primitives import (
    CONSTANT,
    FIRST_COLUMN,
    FUNCTIONS,
    arities,
)
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._noise_models import NoiseModel
from gpq.engine.symbolic._terms import (
    LONGEST_TERM,
    MAX_TERMS,
    TERM_CAPACITY,
    constant_sums,
    term_programs,
)
from gpq.engine.symbolic._vocabulary import Vocabulary

_OF_MODELS = "n_terms", "size", "error", "description", "freedom", "risk"
_OF_TERMS = "length", "size", "description", "freedom", "risk"
_OF_NODES = "symbols", "constants"


def saved_sums(models: np.ndarray) -> State:
    """Exactly, without the room that they do not use."""
    terms = models["terms"][np.arange(MAX_TERMS) < models["n_terms"][:, None]]
    is_node = np.arange(TERM_CAPACITY) < terms["length"][:, None]
    return {
        "models": {name: models[name].copy() for name in _OF_MODELS},
        "terms": {name: terms[name].copy() for name in _OF_TERMS},
        "nodes": {name: terms[name][is_node] for name in _OF_NODES},
    }


def restored_sums(state: State, n_columns: int, vocabulary: Vocabulary) -> np.ndarray:
    models = constant_sums(len(state["models"]["n_terms"]))
    for name in _OF_MODELS:
        models[name] = state["models"][name]
    is_term = np.arange(MAX_TERMS) < models["n_terms"][:, None]
    terms = models["terms"][is_term]
    for name in _OF_TERMS:
        terms[name] = state["terms"][name]
    is_node = np.arange(TERM_CAPACITY) < terms["length"][:, None]
    for name in _OF_NODES:
        terms[name][is_node] = state["nodes"][name]
    models["terms"][is_term] = terms

    symbols, sizes = terms["symbols"], models["terms"]["size"]
    known = [*range(len(FUNCTIONS)), *vocabulary.symbols.values(), CONSTANT]
    require(np.isin(symbols, known) | ((symbols > CONSTANT) & (symbols < FIRST_COLUMN + n_columns)))
    require(is_term.sum(axis=1) == models["n_terms"])
    require((terms["length"] > 0) & (terms["length"] <= LONGEST_TERM))
    require((terms["size"] > 0) & (terms["size"] < 2**31))
    require(models["size"] == 1 + sizes.sum(axis=1))
    missing = 1 + np.cumsum((arities(symbols) - 1) * is_node, axis=1)
    require((missing > 0) == (np.arange(1, TERM_CAPACITY + 1) < terms["length"][:, None]))
    return models


def saved_members(models: np.ndarray, vocabulary: Vocabulary) -> State:
    """Only their terms, in a form that serves any release."""
    members = [term_programs(model, vocabulary) for model in models]
    return {"n_terms": list(map(len, members)), "terms": saved_programs(chain(*members))}


def restored_members(state: State, n_columns: int) -> list[list[Program]]:
    terms = iter(restored_programs(state["terms"], n_columns))
    return [list(islice(terms, count)) for count in state["n_terms"]]


def saved_fits(fits: Sequence[ConstantFit]) -> State:
    """Without their rows and bounds."""
    places = [
        (k, slot, p) for k, f in enumerate(fits) for slot, ps in enumerate(f.free) for p in ps
    ]
    return {
        "programs": saved_programs(fit.program for fit in fits),
        "places": np.array(places, np.int32).reshape(-1, 3),
        "errors": np.array([fit.error for fit in fits]),
    }


def restored_fits(
    state: State, rows: FitRows, bounds: Sequence[np.ndarray] | None = None
) -> list[ConstantFit]:
    programs = restored_programs(state["programs"], rows.X.shape[1])
    free: list[dict[int, tuple[int, ...]]] = [{} for _ in programs]
    for k, slot, place in state["places"].tolist():
        require(place >= 0 and isinstance(programs[k][place], float))
        free[k][slot] = (*free[k].get(slot, ()), place)
    fits = [
        ConstantFit(program, tuple(free[k].values()), rows, bounds[k] if bounds else None)
        for k, program in enumerate(programs)
    ]
    # The kernel's error and NumPy's differ in their last bits.
    for fit, error in zip(fits, state["errors"].tolist(), strict=True):
        vars(fit)["error"] = error
    return fits


def saved_noise(noise: NoiseModel) -> State:
    return asdict(noise) | {"pilot": saved_programs(filter(None, [noise.pilot]))}


def restored_noise(state: State, n_columns: int) -> NoiseModel:
    pilot = next(iter(restored_programs(state["pilot"], n_columns)), ())
    return NoiseModel(**{**state, "pilot": pilot})


def attributes(owner: object, names: Sequence[str]) -> State:
    """For those that are plain numbers."""
    return {name: np.asarray(getattr(owner, name)).item() for name in names}


def set_attributes(owner: object, names: Sequence[str], state: State) -> None:
    for name in names:
        require(isinstance(state[name], int | float))
        setattr(owner, name, state[name])
