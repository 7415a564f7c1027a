from dataclasses import replace

import pytest
from plans import claim, plan_of, result_of, statuses

from gpq.engine import InputError
from gpq.service.store import _attempts
from gpq.service.store._progress import progress
from gpq.service.store._submissions import earlier_versions, record_plan, retry


def compute(store, name="a", most=99):
    done = []
    while len(done) < most and (attempt := claim(store, name, "w")):
        _attempts.finish(store, attempt, result_of(attempt.spec))
        done.append(attempt.spec)
    return done


def test_each_change_keeps_a_version_that_waits_for_nothing(store):
    assert record_plan(store, plan_of("a", [1, 2, 3])).version is None
    compute(store, most=1)
    assert record_plan(store, plan_of("a", [3, 4])).version == "a@1"
    assert statuses(store, "a@1") == ["done", "cancelled", "queued"]
    assert progress(store, "a@1").pending == 0
    assert list(_attempts.waiting_experiments(store)) == ["a"]
    compute(store)
    assert progress(store, "a@1").counts == {"done": 2, "cancelled": 1}
    assert record_plan(store, plan_of("a", [4, 3])).version == "a@2"
    assert record_plan(store, replace(plan_of("a", [4, 3]), grid="# reworded")).version is None
    assert earlier_versions(store, "a") == ["a@1", "a@2"]
    assert store.experiment_name(None) == "a"
    with pytest.raises(InputError, match="earlier version of 'a'"):
        retry(store, "a@1")


def test_users_own_names_may_hold_an_at_sign(store):
    for name, seed in [("a@1", 1), ("a", 2), ("a", 3), ("a@1", 4)]:
        record_plan(store, plan_of(name, [seed]))
    assert earlier_versions(store, "a") == ["a@2"]
    assert earlier_versions(store, "a@1") == ["a@1@1"]
    assert store.experiment_name(None) == "a@1"
    with pytest.raises(InputError, match="another name"):
        record_plan(store, plan_of("a@2", [5]))
    assert [store.run(row.id).spec.seed for row in store.runs("a@2")] == [2]
