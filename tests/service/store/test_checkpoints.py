"""Who may write a checkpoint, and how long it is kept."""

import pytest
from plans import claim, plan_of, result_of, statuses

from gpq.service._records import Interim, Leader, Watch
from gpq.service.store._attempts import (
    MAX_LOSSES,
    checkpoint_of,
    finish,
    hand_back,
    record_loss,
    renew,
)
from gpq.service.store._progress import running_runs, seconds_of_work_left
from gpq.service.store._submissions import (
    cancel,
    delete_experiment,
    finish_stopped,
    record_plan,
    retry,
    stop_early,
)

pytestmark = pytest.mark.slow


def saving(payload, formula="x"):
    return Watch(unsaved=payload, interim=Interim("R²", [Leader(1, formula, 0.5, True)]))


def test_a_stale_worker_cannot_overwrite_a_newer_checkpoint_or_front(store):
    record_plan(store, plan_of("a", [0]))
    stale = claim(store, "a", "w1")
    assert not stale.has_checkpoint and renew(store, stale, watch=saving(b"first"))
    record_loss(store, stale, "was lost")
    current = claim(store, "a", "w2")
    assert current.has_checkpoint and checkpoint_of(store, current) == b"first"
    assert renew(store, current, watch=saving(b"newer", "new"))
    assert not renew(store, stale, watch=saving(b"older", "old"))
    assert not finish(store, stale, result_of(stale.spec))
    assert checkpoint_of(store, current) == b"newer"
    assert [run.formula for run in running_runs(store, "a")] == ["new"]
    assert finish(store, current, result_of(current.spec))
    assert checkpoint_of(store, current) is None and running_runs(store, "a") == []


def test_a_run_that_gets_on_may_lose_any_number_of_workers(store):
    record_plan(store, plan_of("a", [0]))
    for number in range(2 * MAX_LOSSES):
        renew(store, attempt := claim(store, "a", "w"), watch=saving(bytes([number])))
        record_loss(store, attempt, "was lost")
    assert statuses(store, "a") == ["queued"]


def test_a_checkpoint_outlasts_a_cancel_but_not_its_experiment(store):
    record_plan(store, plan_of("a", [0]))
    renew(store, claim(store, "a", "w"), watch=saving(b"state"))
    cancel(store, "a")
    retry(store, "a")
    assert (attempt := claim(store, "a", "w")).has_checkpoint
    delete_experiment(store, "a")
    assert checkpoint_of(store, attempt) is None


def test_stopping_a_run_leaves_another_experiment_a_full_one(store):
    for name in "fit", "grid":
        record_plan(store, plan_of(name, [0]))
    attempt, watch = claim(store, "fit", "w"), Watch()
    assert renew(store, attempt, watch=watch) and not watch.is_stop_requested
    stop_early(store, "fit", attempt.run_id)
    assert renew(store, attempt, watch=watch) and watch.is_stop_requested
    finish_stopped(store, attempt, result_of(attempt.spec))
    assert (statuses(store, "fit"), statuses(store, "grid")) == (["done"], ["queued"])
    assert claim(store, "grid", "w").spec == attempt.spec
    assert store.run(attempt.run_id).spec.key != attempt.spec.key


def test_a_stop_that_is_broken_off_or_comes_too_late_leaves_the_full_run(store):
    record_plan(store, plan_of("fit", [0]))
    renew(store, first := claim(store, "fit", "w"), watch=saving(b"state"))
    stop_early(store, "fit", first.run_id)
    hand_back(store, first)
    assert record_plan(store, plan_of("fit", [0])).version is None
    second, watch = claim(store, "fit", "w"), Watch()
    assert second.has_checkpoint and renew(store, second, watch=watch)
    assert not watch.is_stop_requested
    stop_early(store, "fit", second.run_id)
    finish(store, second, result_of(second.spec))
    assert store.run(second.run_id).spec == first.spec


def test_the_time_left_allows_for_a_limit_and_for_the_time_before_a_checkpoint(store):
    record_plan(store, plan_of("a", [0, 1], {"max_seconds": 1000}))
    assert seconds_of_work_left(store, "a") == 2000
    watch = saving(b"state")
    watch.began -= 600
    renew(store, claim(store, "a", "w"), watch=watch)
    assert seconds_of_work_left(store, "a") == pytest.approx(1400, abs=30)
