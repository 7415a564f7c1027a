"""Gene-pool optimal mixing (the paper's Algorithm 1), for any fitness.

Mixing is a cursor that stops at each candidate that needs a score:

    while next_trial(mixer):
        if is_parent(mixer):
            compute its outputs on mixer.cache; begin_parent(mixer, its fitness)
        else:
            settle(mixer, fitness of the trial on mixer.cache)

Lower is better. A caller that uses `remember` skips each trial that `is_known_loser`.
The loop can be left after any `settle` and resumed later.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpq.engine.gomea._templates import (
    GENE,
    NONE,
    WORD,
    blank_trees,
    copy_tree,
    count_nodes,
    differing,
    draw_half_and_half,
    draw_terminal,
    find_active,
    merge,
    prefetch,
    weighted_sum,
)
from gpq.engine.gomea._trials import TreeCache, accept, clear, plan
from gpq.engine.kernels._compilation import any_int, step
from gpq.engine.kernels._primitives import random_below

# `step` counts the subsets that the individual has been through; while `drawing`, individuals
# are drawn anew in place of being mixed, and it counts the attempts from 1. `begin_parent`
# explains `kind`. The first `n_given` are scored as they are, and drawn only if undefined.
# `resumed_step` is where a checkpoint left the individual, or 0.
_CURSOR = np.dtype(
    [(name, "i8") for name in ("individual", "step", "drawing", "kind", "n_given", "resumed_step")]
    + [(name, "i8") for name in ("proposal", "n_proposals", "first_step")]  # of the batch
)
_SEEN = np.dtype([("tag", "u4"), ("bound", "f4")])
_STEP = np.dtype([("subset", "u4"), ("donor", "u4")])
_UNLOADED = -1
_BATCH = 16  # steps; 12 and 24 were as fast
_GENES_PER_LINE = 16
# The most take 4 MB. Twice as many found 1% more repeats in ten generations of 2,000.
_SEEN_PER_STEP, _MOST_SEEN = 4, 2**19
_SEEN_PER_ROW = 512  # on a few rows, a table beyond the CPU's cache costs more than it saves
# Some function sets can build no tree that is defined on the data; a terminal always is.
_MAX_DRAWS = 100


class Proposals(NamedTuple):
    """The individual's next trials, if it rejects them all."""

    trees: np.ndarray  # the individual, and the result of each step of the batch
    changed: np.ndarray  # a mask for each trial: the individual's active genes that it replaces
    active: np.ndarray  # a mask for each trial
    rows: np.ndarray  # each trial's place in `trees`
    places: np.ndarray  # in `seen`: one hash of the tree without its introns
    tags: np.ndarray  # another


class Mixer(NamedTuple):
    cache: TreeCache
    height: int
    population: np.ndarray  # changed in place
    fitness: np.ndarray
    donors: np.ndarray  # the population as the generation began
    subsets: np.ndarray  # (subsets, words): the family of subsets
    schedule: np.ndarray  # the individual's steps: a subset and a donor each
    proposals: Proposals
    multipliers: np.ndarray  # of the hash: two for each position
    seen: np.ndarray  # by hash, a trial's least possible fitness; a newer one takes its place
    cursor: np.ndarray  # one record
    rng: np.ndarray


def build_mixer(cache: TreeCache, height: int, size: int, rng: np.ndarray) -> Mixer:
    """Its cursor is ready to draw the whole population."""
    # A linkage tree without its root.
    n_subsets = 2 * count_nodes(height) - 2
    schedule = np.zeros(n_subsets + _BATCH, _STEP)
    schedule["subset"][:n_subsets] = range(n_subsets)
    changed, active = np.zeros((2, _BATCH, len(cache.active)), np.uint64)
    rows, places, tags = np.zeros((3, _BATCH), np.uint32)
    n_genes = len(cache.trial)
    n_seen = min(_SEEN_PER_STEP * size * n_subsets, _SEEN_PER_ROW * cache.machine.n_rows)
    mixer = Mixer(
        cache=cache,
        height=height,
        population=blank_trees(size, height),
        fitness=np.full(size, math.inf),
        donors=blank_trees(size, height),
        subsets=np.zeros((n_subsets, len(cache.active)), np.uint64),
        schedule=schedule,
        proposals=Proposals(blank_trees(_BATCH + 1, height), changed, active, rows, places, tags),
        multipliers=np.random.default_rng(0).integers(2**32, size=(2, n_genes), dtype=GENE),
        seen=np.zeros(min(n_seen, _MOST_SEEN), _SEEN),
        cursor=np.zeros(1, _CURSOR),
        rng=rng,
    )
    place_cursor(mixer, drawing=1)
    return mixer


def place_cursor(mixer: Mixer, step: int = _UNLOADED, **fields: int) -> None:
    """The other fields become 0."""
    mixer.cursor[:] = 0
    for name, value in {"step": step, **fields}.items():
        mixer.cursor[name] = value


def begin_mixing(mixer: Mixer, subsets: np.ndarray) -> None:
    """Have the cursor mix each individual once."""
    mixer.subsets[:] = subsets
    mixer.donors[:] = mixer.population
    place_cursor(mixer)


def begin_drawing(mixer: Mixer, count: int) -> None:
    """Have the cursor replace the `count` worst individuals with random ones."""
    best_first = np.argsort(mixer.fitness, kind="stable")
    for array in mixer.population, mixer.fitness:
        array[:] = array[best_first]
    first = len(best_first) - count
    mixer.fitness[first:] = math.inf
    place_cursor(mixer, individual=first, drawing=1)


@step
def next_trial(mixer: Mixer) -> bool:
    """Plan the next candidate that needs a score. False when the population is through."""
    # A tree of the paper's height is one word. Told so, LLVM drops the loops over words.
    n_words = mixer.subsets.shape[1]
    return _next_trial(mixer, any_int(1)) if n_words == 1 else _next_trial(mixer, n_words)


@step
def _next_trial(mixer: Mixer, n_words: int) -> bool:
    cursor = mixer.cursor[0]
    while True:
        cursor["proposal"] += 1
        if cursor["proposal"] >= cursor["n_proposals"] and not _propose(mixer, n_words):
            return False
        if _known_bound(mixer) == math.inf:
            continue
        if is_known_loser(mixer) or _plan_proposal(mixer, n_words):
            return True
        remember(mixer, math.inf)
        if is_parent(mixer):  # only a damaged checkpoint holds an undefined individual
            cursor["step"] = len(mixer.subsets)


@step
def _propose(mixer: Mixer, n_words: int) -> bool:
    """Make the next batch of proposals. False when the population is through."""
    cursor = mixer.cursor[0]
    cursor["proposal"] = cursor["n_proposals"] = 0
    while not cursor["n_proposals"]:
        if cursor["step"] == len(mixer.subsets):
            cursor["individual"], cursor["step"] = cursor["individual"] + 1, _UNLOADED
            cursor["drawing"] = min(cursor["drawing"], 1)
        if cursor["individual"] >= len(mixer.fitness):
            return False
        if cursor["step"] == _UNLOADED:
            _propose_individual(mixer)
        else:
            _propose_mixtures(mixer, n_words)
    for number in range(cursor["n_proposals"]):
        _hash(mixer, np.uint64(number), n_words)
    return True


@step
def _propose_individual(mixer: Mixer) -> None:
    tree, cursor, primitives = (
        mixer.population[_individual(mixer)],
        mixer.cursor[0],
        mixer.cache.primitives,
    )
    clear(mixer.cache)
    if is_drawn(mixer):
        if cursor["drawing"] > 1 or cursor["individual"] >= cursor["n_given"]:
            draw_half_and_half(tree, mixer.height, primitives, mixer.rng)
        if cursor["drawing"] > _MAX_DRAWS:
            tree[0] = draw_terminal(primitives, mixer.rng)
        cursor["drawing"] += 1
    copy_tree(mixer.proposals.trees[0], tree)
    mixer.proposals.rows[0], cursor["n_proposals"] = 0, 1


@step
def _propose_mixtures(mixer: Mixer, n_words: int) -> None:
    """Go through steps until there is a batch of trials. Those that change only introns are taken.

    Whether a step is a trial cannot be predicted, so no branch here depends on it.
    """
    tree, proposals, cursor = mixer.population[_individual(mixer)], mixer.proposals, mixer.cursor[0]
    first, trees = cursor["step"], proposals.trees
    last = min(first + _BATCH, len(mixer.subsets))
    for word in range(n_words):
        merge(word, trees[0], tree, tree, NONE)
    latest = count = NONE
    for now in range(first, last):
        # Random donors miss the CPU's cache, so those of the next batch are asked for now.
        for position in range(0, WORD, _GENES_PER_LINE):
            prefetch(mixer.donors[mixer.schedule[np.uint64(now + _BATCH)]["donor"]], position)
        scheduled, row, active = mixer.schedule[np.uint64(now)], np.uint64(now - first + 1), NONE
        donor, subset = mixer.donors[scheduled["donor"]], mixer.subsets[scheduled["subset"]]
        for word in range(n_words):
            changed = subset[word] & mixer.cache.cached[word] & differing(word, tree, donor)
            proposals.changed[count, word] = changed
            active |= changed
            merge(word, trees[row], trees[latest], donor, subset[word])
        proposals.rows[count] = row
        count += np.uint64(active != NONE)
        latest = max(latest, row * np.uint64(active == NONE))
    for word in range(n_words):
        merge(word, tree, trees[latest], trees[latest], NONE)
    cursor["first_step"], cursor["step"], cursor["n_proposals"] = first, last, count


@step
def _hash(mixer: Mixer, number: Any, n_words: int) -> None:
    """Also asks for its entry of `seen`, which arrives while earlier trials are scored."""
    tree, active = (
        mixer.proposals.trees[mixer.proposals.rows[number]],
        mixer.proposals.active[number],
    )
    find_active(tree, active, n_words)
    place, tag = NONE, np.uint64(mixer.cursor[0]["kind"])
    for word in range(n_words):
        place += weighted_sum(word, tree, mixer.multipliers[0], active[word])
        tag += weighted_sum(word, tree, mixer.multipliers[1], active[word])
    # The high bits of a product are the better mixed.
    place = np.uint64(np.uint32(place)) * np.uint64(len(mixer.seen)) >> np.uint64(32)
    mixer.proposals.places[number], mixer.proposals.tags[number] = place, tag
    prefetch(mixer.seen, place)


@step
def _plan_proposal(mixer: Mixer, n_words: int) -> bool:
    """Make it the cache's trial, and write its code. False if it may be undefined."""
    cache, proposals, number = mixer.cache, mixer.proposals, _number(mixer)
    tree = proposals.trees[proposals.rows[number]]
    for word in range(n_words):
        merge(word, cache.trial, tree, tree, NONE)
        cache.changed[word] = proposals.changed[number, word]
        cache.active[word] = proposals.active[number, word]
    return plan(cache, n_words)


@step
def remember(mixer: Mixer, bound: float) -> None:
    """Note that the trial's fitness is at least this. Infinity says that it may be undefined."""
    entry = mixer.seen[mixer.proposals.places[_number(mixer)]]
    entry["tag"], entry["bound"] = mixer.proposals.tags[_number(mixer)], bound


@step
def _known_bound(mixer: Mixer) -> float:
    entry = mixer.seen[mixer.proposals.places[_number(mixer)]]
    is_known = (entry["tag"] == mixer.proposals.tags[_number(mixer)]) & (
        mixer.cursor[0]["step"] != _UNLOADED
    )
    return entry["bound"] if is_known else -math.inf


@step
def is_known_loser(mixer: Mixer) -> bool:
    """Whether what was remembered of the trial rejects it. It then has no code."""
    return _known_bound(mixer) > incumbent(mixer)


@step
def is_drawn(mixer: Mixer) -> bool:
    """Whether the trial is a new random tree."""
    return mixer.cursor[0]["drawing"] != 0


@step
def is_parent(mixer: Mixer) -> bool:
    """Whether the trial is the next individual itself, whose outputs its own trials will use."""
    return (mixer.cursor[0]["step"] == _UNLOADED) & (not is_drawn(mixer))


@step
def begin_parent(mixer: Mixer, fitness: float, kind: int = 0) -> None:
    """Individuals of one `kind` score their trials alike, and share what they remember."""
    mixer.cursor[0]["kind"] = kind
    mixer.fitness[mixer.cursor[0]["individual"]] = fitness
    accept(mixer.cache)
    _schedule_steps(mixer)


@step
def is_resumed(mixer: Mixer) -> bool:
    """Whether the parent is in mid-schedule, and needs only its outputs and `resume_parent`."""
    return mixer.cursor[0]["resumed_step"] != 0


@step
def resume_parent(mixer: Mixer) -> None:
    cursor = mixer.cursor[0]
    accept(mixer.cache)
    cursor["step"], cursor["resumed_step"] = cursor["resumed_step"], 0


@step
def incumbent(mixer: Mixer) -> float:
    """The fitness that the trial has to equal or beat. Any worse score may stand for another."""
    return mixer.fitness[_individual(mixer)]


@step
def settle(mixer: Mixer, fitness: float) -> None:
    """Keep the trial unless it is worse."""
    cache, cursor, tree = mixer.cache, mixer.cursor[0], mixer.population[_individual(mixer)]
    if is_drawn(mixer):
        cursor["step"] = len(mixer.subsets)
    if not fitness <= incumbent(mixer):
        return
    mixer.fitness[cursor["individual"]] = fitness
    if not is_drawn(mixer):
        # The later steps were made for the old tree, so they are undone, to be made again.
        cursor["step"] = cursor["first_step"] + mixer.proposals.rows[_number(mixer)]
        cursor["n_proposals"] = 0
        copy_tree(tree, cache.trial)
        accept(cache)


@step
def _number(mixer: Mixer) -> Any:
    return np.uint64(mixer.cursor[0]["proposal"])


@step
def _individual(mixer: Mixer) -> Any:
    return np.uint64(mixer.cursor[0]["individual"])


@step
def _schedule_steps(mixer: Mixer) -> None:
    """Shuffle the subsets, and pick a donor for each."""
    for k in range(np.uint64(len(mixer.subsets))):
        there = mixer.schedule[np.uint64(random_below(mixer.rng, any_int(k) + 1))]
        here = mixer.schedule[k]
        here["subset"], there["subset"] = there["subset"], here["subset"]
        here["donor"] = random_below(mixer.rng, len(mixer.fitness))
    mixer.cursor[0]["step"] = 0
