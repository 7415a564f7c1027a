import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from commands import sql
from plans import SNAPSHOT, claim, plan_of, result_of, statuses
from sqlalchemy.exc import StatementError

from gpq.engine import InputError
from gpq.service.store import _attempts
from gpq.service.store._progress import failures, progress, seconds_of_work_left
from gpq.service.store._store import Store
from gpq.service.store._submissions import cancel, record_plan, retry
from gpq.service.workers._loop import live_workers, recover_runs

WORKER = "elsewhere:1"


def compute_all(store, name):
    seeds = []
    while attempt := claim(store, name, WORKER):
        assert _attempts.finish(store, attempt, result_of(attempt.spec))
        seeds.append(attempt.spec.seed)
    return seeds


def test_a_run_comes_back_as_it_went_in(store):
    name = "'; DROP TABLE runs; -- %s é"
    plan = plan_of(name, [2**63 - 1], params={"z": 1.0, "a": [1e-300, 10**20], "m": None})
    record_plan(store, plan)
    compute_all(store, name)
    [row] = store.runs(name)
    run, spec = store.run(row.id), plan.runs[0].spec
    assert (run.spec, run.spec.key, list(run.spec.params)) == (spec, spec.key, ["z", "a", "m"])
    assert run.result == result_of(spec)
    assert (row.scores, row.formula, row.attempts) == (run.result.scores, "x", 1)
    assert run.places == [(name, "d", "m", 0)]
    assert run.submitted_at <= run.started_at <= run.finished_at
    assert abs(run.finished_at - datetime.now(UTC)) < timedelta(minutes=10)
    assert store.snapshot(SNAPSHOT.key) == SNAPSHOT


def test_names_and_ids_are_checked(store):
    for name in ["paper", "pilot", "paper"]:
        record_plan(store, plan_of(name, [1]))
    assert store.experiment_name(None) == "paper"
    with pytest.raises(InputError, match="nearest name is 'pilot'"):
        store.experiment_name("pliot")
    for unknown in [2, -1, 10**30]:
        with pytest.raises(InputError, match="no run"):
            store.run(unknown)


def test_an_experiment_follows_its_new_grid(store):
    record_plan(store, plan_of("a", [1, 2]))
    compute_all(store, "a")
    record_plan(store, plan_of("a", [1, 2, 3]))
    record_plan(store, plan_of("a", [5, 2, 4, 4]))
    assert compute_all(store, "a") == [5, 4]
    assert [store.run(row.id).spec.seed for row in store.runs("a")] == [5, 2, 4, 4]
    assert (store.run(1).status, store.run(3).status) == ("done", "cancelled")
    record_plan(store, plan_of("b", [1, 2, 3]))
    assert compute_all(store, "b") == [3]


def test_concurrent_workers_claim_each_run_once(store):
    record_plan(store, plan_of("a", range(60)))
    record_plan(store, plan_of("b", range(79, 19, -1)))
    with ThreadPoolExecutor(4) as pool:
        claimed = list(pool.map(lambda name: compute_all(store, name), "abab"))
    assert sorted(seed for seeds in claimed for seed in seeds) == list(range(80))


def test_cancel_spares_what_another_experiment_wants(store):
    record_plan(store, plan_of("a", [1, 2, 3]))
    record_plan(store, plan_of("b", [3, 4]))
    attempt = claim(store, "a", WORKER)
    assert cancel(store, "a") == (2, 1)
    assert statuses(store, "a") == ["cancelled", "cancelled", "queued"]
    assert not _attempts.renew(store, attempt)
    assert not _attempts.finish(store, attempt, result_of(attempt.spec))
    assert compute_all(store, "a") == []
    assert cancel(store, "b") == (2, 0)
    assert retry(store, "a") == 3
    assert compute_all(store, "a") == [1, 2, 3]
    assert statuses(store, "b") == ["done", "cancelled"]


def test_a_worker_past_its_lease_cannot_write(store):
    record_plan(store, plan_of("a", [1]))
    stale = claim(store, "a", WORKER, lease_seconds=-1)
    assert live_workers(store, "a") == []
    recover_runs(store)
    fresh = claim(store, "a", WORKER)
    recover_runs(store)
    assert live_workers(store, "a") == [WORKER]
    assert not _attempts.finish(store, stale, result_of(stale.spec))
    _attempts.fail(store, stale, "late")
    _attempts.hand_back(store, stale)
    assert _attempts.finish(store, fresh, result_of(fresh.spec))
    assert (store.run(1).status, store.run(1).attempts) == ("done", 2)


def test_a_lease_renewed_at_the_last_moment_holds(store):
    record_plan(store, plan_of("a", [1]))
    attempt = claim(store, "a", WORKER, lease_seconds=-1)
    [seen] = _attempts.current_attempts(store)
    assert seen.expired
    assert _attempts.renew(store, attempt)
    _attempts.record_loss(store, seen, "stopped answering")
    assert statuses(store, "a") == ["running"]


def test_a_failure_stays_until_retry(store):
    record_plan(store, plan_of("a", [1, 2]))
    _attempts.fail(store, claim(store, "a", WORKER), "bad \x00 \ud800")
    record_plan(store, plan_of("a", [1, 2]))
    assert compute_all(store, "a") == [2]
    [failure] = failures(store, "a")
    assert (failure.cause, failure.count, failure.first_run) == (r"bad \x00 \ud800", 1, 1)
    assert retry(store, "a") == 1
    assert compute_all(store, "a") == [1]
    assert progress(store, "a").complete
    assert store.run(1).error is None


def test_work_left_is_projected_from_finished_runs(store):
    record_plan(store, plan_of("a", range(4)))
    assert seconds_of_work_left(store, "a") is None
    attempt = claim(store, "a", WORKER)
    _attempts.finish(store, attempt, result_of(attempt.spec))
    claim(store, "a", WORKER)
    state = progress(store, "a")
    assert (state.total, state.pending) == (4, 3)
    assert [_attempts.count_claimable(store, "a", most=most) for most in (0, 1, 9)] == [0, 1, 2]
    assert 2 * 2.0 <= seconds_of_work_left(store, "a") <= 3 * 2.0  # one is under way


@pytest.mark.slow
def test_counts_agree_with_the_runs_after_any_changes(store):
    choose = random.Random(0)
    for name in "ab":
        record_plan(store, plan_of(name, range(6)))
    held, seen = [], set()
    for step in range(80):
        name, action = choose.choice("ab"), choose.randrange(10)
        if action == 0:
            seeds = choose.choices(range(step // 8, step // 8 + 8), k=choose.randrange(4, 9))
            record_plan(store, plan_of(name, seeds))
            assert [store.run(row.id).spec.seed for row in store.runs(name)] == seeds
        elif action < 3:
            (cancel if action == 1 else retry)(store, name)
        elif action < 7 or not held:
            held += filter(None, [claim(store, name, WORKER)])
        elif action == 7:
            _attempts.finish(store, held[-1], result_of(held.pop().spec))
        elif action == 8:
            _attempts.fail(store, held.pop(), "broken")
        else:
            _attempts.hand_back(store, held.pop())
        for name in "ab":
            assert progress(store, name).counts == Counter(statuses(store, name))
            seen.update(statuses(store, name))
    assert seen == {"queued", "running", "done", "failed", "cancelled"}


def test_a_plan_larger_than_one_statement_is_stored_in_order(store):
    record_plan(store, plan_of("a", range(10_001)))
    record_plan(store, plan_of("a", [*range(10_000), -1, 10_000]))
    assert [row.id for row in store.runs("a")] == [*range(1, 10_001), 10_002, 10_001]
    assert progress(store, "a").counts == {"queued": 10_002}


def chain_of(name, length):
    runs = []
    for iteration, run in enumerate(plan_of(name, range(length)).runs, 1):
        spec = replace(run.spec, after=runs[-1].spec.key if runs else None)
        runs.append(replace(run, spec=spec, repeat=0, iteration=iteration))
    return replace(plan_of(name, []), runs=runs)


def test_a_result_and_the_next_claim_are_stored_together(store):
    record_plan(store, chain_of("a", 2))
    _, first = _attempts.advance(store, None, "a", WORKER, 30)
    unfit = replace(result_of(first.spec), model={"weight": float("nan")})
    with pytest.raises((ValueError, StatementError)):
        _attempts.advance(store, (first, unfit), "a", WORKER, 30)
    assert statuses(store, "a") == ["running", "queued"]

    name, second = _attempts.advance(store, (first, result_of(first.spec)), list, WORKER, 30)
    assert (name, second.spec.after) == ("a", first.spec.key)
    assert _attempts.advance(store, (second, result_of(second.spec)), list, WORKER, 30) is None
    assert statuses(store, "a") == ["done", "done"]


def test_a_run_waits_for_the_one_that_it_builds_on(store):
    record_plan(store, chain_of("a", 2))
    assert _attempts.count_claimable(store, "a", most=9) == 1
    first = claim(store, "a", "w")
    assert claim(store, "a", "w") is None
    assert not _attempts.waiting_experiments(store)
    assert store.model(first.spec.key) is None
    _attempts.finish(store, first, result_of(first.spec))

    record_plan(store, chain_of("a", 3))
    assert statuses(store, "a") == ["done", "queued", "queued"]
    second = claim(store, "a", "w")
    assert store.model(second.spec.after) == {"seed": 0}
    # A failure must not leave the rest of the chain queued for ever.
    _attempts.fail(store, second, "broken")
    assert claim(store, "a", "w").spec.after == second.spec.key


def test_a_connection_that_was_lost_while_idle_is_made_again(postgres):
    with Store(url := postgres.new_database()) as store:
        record_plan(store, plan_of("a", [1]))
        attempt = claim(store, "a", WORKER)
        others = "pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        sql(url, f"SELECT pg_terminate_backend(pid, 60000) FROM {others}")
        assert _attempts.finish(store, attempt, result_of(attempt.spec))
