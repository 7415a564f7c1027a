"""Measured and simulated courses against time, and against each other for two states."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpq.service.dynamics._system import Course, StoredSystem, measured
from gpq.service.reports._document import Figure
from gpq.service.reports._drawing import Axes, legend, short, thinned
from gpq.service.study._dataset import Dataset

_MOST_DRAWN = 8  # trajectories; there are ten colours
_STEPS, _ARROWS = 400, 17
_ROOM = 0.5  # of the measured range, by which a simulation may widen an axis


class _Drawn(NamedTuple):
    course: Course
    points: np.ndarray  # the time, and then the states
    line: np.ndarray


def course_figures(
    name: str, dataset: Dataset, courses: Sequence[tuple[StoredSystem, Course]]
) -> Iterator[Figure]:
    """Each course comes with the system that simulates it. Those that were left out go first."""
    numbers = [*dict.fromkeys(c.number for _, c in sorted(courses, key=lambda c: not c[1].is_test))]
    shown, model = sorted(numbers[:_MOST_DRAWN]), courses[0][0]
    values = np.c_[dataset.target.values, measured(dataset)]

    @cache
    def drawn() -> list[_Drawn]:
        found = []
        for own, course in (pair for pair in courses if pair[1].number in shown):
            points = values[course.rows]
            times = np.linspace(course.time, points[:, 0].max(), _STEPS)
            line = np.c_[times, own.simulate(course, times)]
            found.append(_Drawn(course, points[thinned(len(points))], line))
        return found

    def draw(x: int, y: int, axes: Axes) -> None:
        artists = {}
        for course, points, line in drawn():
            colour, fill = f"C{shown.index(course.number)}", "none" if course.is_test else "full"
            axes.plot(*points[:, [x, y]].T, "o", color=colour, fillstyle=fill, markersize=3)
            (artists[f"trajectory {course.number + 1}"],) = axes.plot(
                *line[:, [x, y]].T, "--" if course.is_test else "-", color=colour, linewidth=1.2
            )
        labels = [short(label) for label in (model.clock, *model.states)]
        points = np.vstack([part.points for part in drawn()])
        axes.set(xlabel=labels[x], ylabel=labels[y])
        axes.set_xlim(_near(axes.get_xlim(), points[:, x]))
        axes.set_ylim(_near(axes.get_ylim(), points[:, y]))
        if x and not model.used and all(own is model for own, _ in courses):
            _draw_directions(model, axes)
        if len(artists) > 1:
            legend(axes, dict(sorted(artists.items())), beside=True)

    key = "measured (points) and simulated (lines)"
    key += "; open and dashed where left out" * any(course.is_test for _, course in courses)
    key += f"; {len(shown)} of {len(numbers):,} trajectories" * (len(numbers) > len(shown))
    key += "; trajectories are numbered by their sorted labels" * (len(numbers) > 1)
    for column, state in enumerate(model.states, 1):
        yield Figure(f"{name} {state}", f"{name}: {state}, {key}", partial(draw, 0, column))
    if len(model.states) == 2:
        yield Figure(f"{name} phases", f"{name}: phase portrait, {key}", partial(draw, 1, 2))


def _near(limits: tuple[float, float], values: np.ndarray) -> tuple[float, float]:
    """A simulation that runs away must not flatten the measurements."""
    if len(values := np.unique(values[~np.isnan(values)])) < 2:
        return limits
    room = _ROOM * np.ptp(values)
    return max(limits[0], values[0] - room), min(limits[1], values[-1] + room)


def _draw_directions(model: StoredSystem, axes: Axes) -> None:
    ends = np.array([axes.get_xlim(), axes.get_ylim()])
    grid = np.reshape(
        np.meshgrid(*(np.linspace(a, b, _ARROWS + 2)[1:-1] for a, b in ends)), (2, -1)
    )
    rows = np.c_[grid.T, np.zeros((grid.shape[1], len(model.system.held)))]
    with np.errstate(all="ignore"):
        rates = np.array([rate.evaluate(rows) for rate in model.system.rates])
        arrows = rates / np.hypot(*rates / np.diff(ends)) / (2 * _ARROWS)
    axes.quiver(*grid, *arrows, angles="xy", scale_units="xy", scale=1, color="0.8", width=0.003)
