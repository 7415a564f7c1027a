"""Radiotherapy's parts of the report: treatment plans, image distances and matched patients."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpq.service._records import Json, Result, RunRow, flattened
from gpq.service._text import counted, number
from gpq.service.reports._analysis import DatasetAnalysis, Part, UnscoredPart
from gpq.service.reports._document import Answer, Block, Caution, Figure, Note, Section, Table
from gpq.service.reports._drawing import Axes, legend
from gpq.service.reports._experiment import UnscoredReport
from gpq.service.reports._method import MethodReport

_DETAILED_PLANS = 24
_LEGEND_ENTRIES = 12
_DOSES = {"d95": "D95", "d10": "D10", "mean": "mean", "max": "max"}
_DOSE_HEADER = ["structure", "EUD", *_DOSES.values()]
_CAUTION = "Doses are in Gy. gpq is research software and no medical device."
_UNCONVERGED = "The solver stopped before it converged, so a better plan may exist."
_PICKS = {
    "match": "chosen by the model",
    "best": "best possible",
    "nearest": "nearest neighbour",
    "random": "random pick",
}


def _matching(method: MethodReport) -> dict[str, float]:
    """For each way to pick a patient, the true distance to the pick: the mean over repeats."""
    scored = [row.scores for row in method.done if row.scores.get("match_distance") is not None]
    picks = _PICKS if scored else ()
    return {pick: statistics.fmean(s[f"{pick}_distance"] or 0 for s in scored) for pick in picks}


def _matching_blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    found = {method.name: _matching(method) for method in analysis.leaders}
    if rows := [[name, *map(number, picks.values())] for name, picks in found.items() if picks]:
        table = Table(["method", *_PICKS.values()], rows, "<>", on_screen=True)
        meaning = (
            "The true distance from a held-out patient to one training patient, averaged over "
            "patients and repeats; lower is better. The nearest neighbour is in standardised "
            "features."
        )
        yield Section("Matching held-out patients", [table, Note(meaning, on_screen=True)])


def _distance_blocks(runs: UnscoredReport) -> Iterator[Block]:
    if values := sorted(d for row in runs.rows if (d := row.scores.get("distance")) is not None):
        low, middle, high = map(number, (values[0], statistics.median(values), values[-1]))
        yield Answer(
            f"{counted(len(values), 'distance')}, from {low} to {high}, with a median of {middle}."
        )


class _PlanRow(NamedTuple):
    row: RunRow
    model: Json  # without the weights
    objective: float
    n_beams: int


def _case_blocks(case: UnscoredReport) -> Iterator[Block]:
    name, plans = case.name, _finished(case)
    if not plans:
        yield Answer(f"No plan for {name} has finished.")
        return
    groups = _by_goals(plans)
    yield Answer(_answer(name, groups, len(case.rows)))

    cells = [
        [
            plan.row.method,
            str(plan.row.id),
            number(plan.objective, 6) + ("" if plan.row.facts.converged else "*"),
            str(plan.n_beams),
            _angles(plan.model),
        ]
        for plan in plans
    ]
    header = ["method", "run", "objective", "beams", _angle_label(plans[0].model)]
    table = Table(header, cells, "<>>><")
    yield replace(table, abridged=table.head(_DETAILED_PLANS))
    if not all(plan.row.facts.converged for plan in plans):
        yield Caution(f"* {_UNCONVERGED}")

    detailed = plans[:_DETAILED_PLANS]
    cells = [[str(plan.row.id), *line] for plan in detailed for line in _dose_rows(plan.model)]
    yield Table(["run", *_DOSE_HEADER], cells, "><<>")
    if len(detailed) < len(plans):
        yield Note(f"Doses are shown for the first {len(detailed)} plans. For others: gpq show RUN")
    yield Caution(f"{_CAUTION} For histograms: gpq report --format html")

    for plan in detailed:
        caption = f"{plan.row.method} on {name}: dose-volume histograms"
        yield Figure(f"{name} dvh {plan.row.method}", caption, partial(_draw_dvh, plan.model))
    caption = f"{name}: objective against number of beams"
    yield Figure(f"{name} beams", caption, partial(_draw_objectives, groups))


def _case_records(case: UnscoredReport) -> Json:
    return {
        "plans": [
            {
                "method": row.method,
                "run": row.id,
                **flattened(row.scores, row.facts),
                "tau": model["tau"],
                "beams": model["beams"],
                "gantry_deg": [model["gantry_deg"][beam] for beam in model["beams"]],
                "couch_deg": [model["couch_deg"][beam] for beam in model["beams"]],
                "goals": model["goals"],
                "structures": model["structures"],
            }
            for row, model, *_ in _finished(case)
        ]
    }


def _plan_blocks(result: Result) -> Iterator[Block]:
    model, objective = result.model, number(result.scores["objective"] or 0, 6)
    yield Answer(
        f"Objective {objective}, with {counted(result.facts.n_beams or 0, 'beam')} "
        f"and {counted(result.facts.n_beamlets or 0, 'beamlet')} in use. "
        "For the weights: gpq show RUN --format csv"
    )
    if not result.facts.converged:
        yield Caution(_UNCONVERGED)
    facts = [
        [_angle_label(model), _angles(model)],
        ["tau", f"{model['tau']:.6g}"],
        ["Newton iterations", str(model["iterations"])],
        ["seconds", f"{result.seconds:.2f}"],
    ]
    yield Table([], facts, on_screen=True)
    goals = [
        [
            goal["structure"],
            goal["bound"],
            *(f"{goal[key]:g}" for key in ("a", "n", "eud")),
            number(goal["achieved_eud"], 2),
            number(goal["cost"], 6),
        ]
        for goal in model["goals"]
    ]
    header = ["structure", "bound", "a", "n", "goal", "EUD", "cost"]
    yield Section("Goals", [Table(header, goals, "<<>", on_screen=True)])
    doses = Table(_DOSE_HEADER, list(_dose_rows(model)), "<<>", on_screen=True)
    yield Section("Doses", [doses, Caution(_CAUTION)])


def weights_csv(result: Result) -> str:
    """A line for each column of the case's matrix, with no final newline."""
    model, lines = result.model, ["beamlet,beam,gantry_deg,couch_deg,weight"]
    for beamlet, beam in enumerate(model["beamlet_beams"]):
        cells = model["gantry_deg"][beam], model["couch_deg"][beam], model["weights"][beamlet]
        lines.append(",".join(map(str, [beamlet, beam, *cells])))
    return "\n".join(lines)


def _finished(case: UnscoredReport) -> list[_PlanRow]:
    plans = []
    for row in case.rows:
        if row.status == "done" and (result := case.predictions.store.run(row.id).result):
            kept = result.model.keys() - {"weights", "beamlet_beams"}
            model = {key: result.model[key] for key in kept}
            plans.append(_PlanRow(row, model, row.scores["objective"] or 0, row.facts.n_beams or 0))
    return plans


def _by_goals(plans: Sequence[_PlanRow]) -> list[list[_PlanRow]]:
    """Objectives compare only among plans with the same goals."""
    groups = defaultdict(list)
    for plan in plans:
        groups[tuple(_settings(plan))].append(plan)
    return list(groups.values())


def _settings(plan: _PlanRow) -> list[str]:
    return [
        f"{goal['structure']} {goal['bound']} {key}={str(goal[key]).removesuffix('.0')}"
        for goal in plan.model["goals"]
        for key in ("a", "eud", "n")
    ]


def _differences(groups: Sequence[Sequence[_PlanRow]]) -> list[str]:
    """For each group, the settings of its goals that not all groups share."""
    settings = [_settings(group[0]) for group in groups]
    varies = [len(set(values)) > 1 for values in zip(*settings, strict=True)]
    return [
        ", ".join(s for s, shown in zip(group, varies, strict=True) if shown) for group in settings
    ]


def _answer(name: str, groups: Sequence[Sequence[_PlanRow]], n_runs: int) -> str:
    # Objectives that are printed alike tie, and then fewer beams are better.
    best = min(groups[0], key=lambda plan: (round(plan.objective, 6), plan.n_beams))
    leanest = min(groups[0], key=lambda plan: (plan.n_beams, plan.objective))
    scope = f"On {name}" + (f" with {_differences(groups)[0]}" if len(groups) > 1 else "")
    verb = "has the lowest objective," if len(groups[0]) > 1 else "reaches an objective of"
    answer = (
        f"{scope}, {best.row.method} {verb} {number(best.objective, 6)}, "
        f"with {counted(best.n_beams, 'beam')}"
    )
    if leanest.n_beams < best.n_beams:
        answer += f"; the best with {leanest.n_beams} has {number(leanest.objective, 6)}"
    answer += "."
    if len(groups) > 1:
        answer += f" There are {len(groups)} sets of goals, and objectives compare only within one."
    if (n_done := sum(map(len, groups))) < n_runs:
        answer += f" This rests on {n_done:,} of {n_runs:,} plans."
    return answer


def _angle_label(model: Json) -> str:
    return "gantry/couch angles" if any(model["couch_deg"]) else "gantry angles"


def _angles(model: Json) -> str:
    axes = ["gantry_deg", "couch_deg"] if any(model["couch_deg"]) else ["gantry_deg"]
    return " ".join("/".join(f"{model[axis][beam]:g}" for axis in axes) for beam in model["beams"])


def _dose_rows(model: Json) -> Iterator[list[str]]:
    for structure in model["structures"]:
        euds = {
            goal["a"]: f"{number(goal['achieved_eud'], 2)} (a={goal['a']:g})"
            for goal in model["goals"]
            if goal["structure"] == structure["name"]
        }
        doses = [number(structure[key], 2) for key in _DOSES]
        yield [structure["name"], ", ".join(euds.values()) or "-", *doses]


def _draw_dvh(model: Json, axes: Axes) -> None:
    with_goals = {goal["structure"] for goal in model["goals"]}
    structures = sorted(model["structures"], key=lambda s: s["name"] not in with_goals)
    for count, structure in enumerate(structures):
        doses = structure["dvh"]
        percents = np.linspace(0, 100, len(doses))
        axes.plot([*doses, 0], [*percents, 100], ["-", "--", ":"][count // 10 % 3])
    _legend(axes, [structure["name"] for structure in structures])
    axes.set(xlabel="dose (Gy)", ylabel="volume (%)", xlim=(0, None), ylim=(0, 102))
    axes.grid(alpha=0.3)


def _draw_objectives(groups: Sequence[Sequence[_PlanRow]], axes: Axes) -> None:
    """A dot for each plan, and for each set of goals a line through the best."""
    for group in groups:
        lowest = {p.n_beams: p.objective for p in sorted(group, key=lambda p: -p.objective)}
        [line] = axes.plot(sorted(lowest), [lowest[count] for count in sorted(lowest)])
        axes.scatter(
            [p.n_beams for p in group], [p.objective for p in group], s=16, color=line.get_color()
        )
    if len(groups) > 1:
        _legend(axes, _differences(groups))
    axes.set(xlabel="beams", ylabel="objective")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    legend(axes, dict(zip(labels[:_LEGEND_ENTRIES], axes.lines, strict=False)))


MATCHING = Part(
    _matching_blocks,
    method_records=lambda _, method: {"matching": _matching(method) or None},
    method_columns=lambda method: {f"{pick}_distance": d for pick, d in _matching(method).items()},
)
PLANS = UnscoredPart(_case_blocks, records=_case_records, run_blocks=_plan_blocks)
DISTANCES = UnscoredPart(_distance_blocks)
