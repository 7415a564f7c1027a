"""A mixer as a checkpoint, and its templates to and from a table of nodes."""

import numpy as np

from gpq.engine._populations import Trees, collect, levels, subtree_lengths
from gpq.engine._resuming import State, checked, require, restore, saved
from gpq.engine.gomea._mixing import Mixer, place_cursor
from gpq.engine.gomea._templates import FIRST_CONSTANT, GENE, constant_in_range
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN

# `seen` is only a cache, but the count of repeats depends on it.
_COPIED = "fitness", "subsets", "schedule", "seen", "rng"


def _without_batch(mixer: Mixer) -> tuple[np.ndarray, int]:
    """A copy of the population, and the step, as if the batch had ended with its last trial."""
    population, cursor, proposals = mixer.population.copy(), mixer.cursor[0], mixer.proposals
    if cursor["drawing"] or not cursor["n_proposals"]:
        return population, cursor["step"]
    trials = proposals.rows[: cursor["proposal"] + 1].tolist()
    # The other steps changed only introns, and were taken.
    population[cursor["individual"]] = proposals.trees[max({*range(trials[-1])} - {*trials})]
    return population, cursor["first_step"] + trials[-1]


def saved_mixer(mixer: Mixer) -> State:
    (population, step), cursor = _without_batch(mixer), mixer.cursor[0]
    place = cursor["individual"], step, cursor["drawing"] > 0, cursor["kind"], cursor["n_given"]
    return {name: saved(getattr(mixer, name)) for name in _COPIED} | {
        "population": population[:, : mixer.cache.n_nodes].copy(),
        "donors": mixer.donors[:, : mixer.cache.n_nodes].copy(),
        "cursor": np.array(place, np.int64),
    }


def restore_mixer(mixer: Mixer, state: State) -> None:
    """Within `restoring`. The kernel then computes the outputs of the individual in hand."""
    size, n_steps = len(mixer.fitness), len(mixer.subsets)
    for name in _COPIED:
        restore(getattr(mixer, name), state[name])
    require((mixer.schedule["subset"] < n_steps) & (mixer.schedule["donor"] < size))
    for name in "population", "donors":
        getattr(mixer, name)[:, : mixer.cache.n_nodes] = checked_genes(mixer, state[name], size)
    individual, step, drawing, kind, n_given = checked(state["cursor"], np.int64, 5).tolist()
    require({drawing, kind} <= {0, 1} and 0 <= n_given <= size)
    require((individual == size and drawing) or (0 <= individual < size and 0 < step <= n_steps))
    if drawing:
        place_cursor(mixer, n_steps, individual=individual, drawing=1, n_given=n_given)
    else:
        place_cursor(mixer, individual=individual, kind=kind, resumed_step=step)


def checked_genes(mixer: Mixer, genes: np.ndarray, count: int) -> np.ndarray:
    """Within `restoring`: so many templates, without their padding."""
    n_nodes, primitives = mixer.cache.n_nodes, mixer.cache.primitives
    checked(genes, GENE, count, n_nodes)
    is_column = (genes >= FIRST_COLUMN) & (genes < FIRST_COLUMN + primitives.n_columns)
    is_function = np.isin(genes, primitives.functions) & (np.arange(n_nodes) < n_nodes // 2)
    require(is_column | is_function | (genes >= FIRST_CONSTANT))
    return genes


def _operand_places(mixer: Mixer, places: np.ndarray) -> np.ndarray:
    """Places count through all the population's genes."""
    return (places + places % mixer.population.shape[1])[:, None] + np.array([1, 2])


def population_trees(mixer: Mixer) -> Trees:
    """The individuals that were drawn or given, best first, without their introns."""
    order = np.argsort(mixer.fitness, kind="stable")
    members = order[np.isfinite(mixer.fitness[order]) | (order < mixer.cursor[0]["n_given"])]

    def read(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        genes = mixer.population.take(places)
        constants = constant_in_range(genes.clip(FIRST_CONSTANT), mixer.cache.primitives)
        return np.where(genes >= FIRST_CONSTANT, CONSTANT, genes), constants

    roots = members * mixer.population.shape[1]
    return collect(roots, read, lambda places: _operand_places(mixer, places))


def give_trees(mixer: Mixer, trees: Trees) -> None:
    """Put those that fit amid random introns. A constant becomes the nearest that a gene holds."""
    primitives, n_nodes = mixer.cache.primitives, mixer.cache.n_nodes
    fits = np.isfinite(subtree_lengths(trees, primitives, mixer.height)[trees.roots])
    trees = trees._replace(roots=trees.roots[fits][: len(mixer.fitness)])
    rng, shape = np.random.default_rng(mixer.rng), (len(trees.roots), n_nodes)
    introns = rng.integers(CONSTANT, FIRST_COLUMN + primitives.n_columns, size=shape, dtype=GENE)
    is_function = (rng.random(shape) < 0.5) & (np.arange(n_nodes) < n_nodes // 2)
    introns[is_function] = rng.choice(primitives.functions, is_function.sum())
    introns[introns == CONSTANT] = rng.integers(FIRST_CONSTANT, 2**32, (introns == CONSTANT).sum())
    mixer.population[: len(introns), :n_nodes] = introns
    # Halves, because the difference of two finite values can overflow.
    low, high = primitives.lowest_constant / 2, primitives.highest_constant / 2
    shares = ((trees.constants / 2).clip(low, high) - low) / (high - low or 1)
    constants = np.minimum(np.round((1 + shares) * FIRST_CONSTANT), 2**32 - 1)
    genes = np.where(trees.symbols == CONSTANT, constants, trees.symbols).astype(GENE)
    roots = np.arange(len(introns)) * mixer.population.shape[1]
    for nodes, places in levels(trees, roots, lambda places, _: _operand_places(mixer, places)):
        mixer.population.put(places, genes[nodes])
    place_cursor(mixer, drawing=1, n_given=len(introns))
