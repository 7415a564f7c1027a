"""Competing events, times of entry and dates, from a table to the dataset that models get."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxTimeVaryingFitter
from tables import dataset_of

from gpq.engine._errors import InputError

RNG = np.random.default_rng(0)
N = 150
X = RNG.normal(size=N).round(2)
DAYS = np.ceil(900 * RNG.exponential(np.exp(-X / 2))).clip(3, 4000).astype(int)
CAUSE = RNG.integers(0, 3, N)
EVENT = 1 * (CAUSE > 0)
ORIGIN = pd.Series(pd.Timestamp("1996-01-01") + pd.to_timedelta(RNG.integers(0, 3000, N), "D"))
END = ORIGIN + pd.to_timedelta(DAYS, "D")
ENTRY = (DAYS * RNG.random(N) / 2).astype(int)
REGISTRY = Path(__file__).parents[2] / "examples/simulated/registry.xlsx"
pytestmark = pytest.mark.usefixtures("command")  # for its empty folder


def read(columns, target="time", **keys):
    pd.DataFrame({"x": X, **columns} if isinstance(columns, dict) else columns).to_csv(
        "t.csv", index=False
    )
    return dataset_of("t.csv", target=target, task=None, **keys)


def names(dataset):
    return [column.name for column in dataset.features]


def status(*labels):
    return {"time": DAYS, "status": np.array(labels)[np.arange(N) % len(labels)]}


@pytest.mark.parametrize(
    ("labels", "keys", "event", "competing"),
    [
        ((0, 1, 2), {"positive": 2}, "2", ["1"]),
        ((1, 2, 3), {"positive": 1, "censored": 2}, "1", ["3"]),
        ((0, 1, 2), {"positive": 2, "censored": [0, 1]}, "2", []),
        (("alive", "relapse", "died in remission"), {}, "relapse", ["died in remission"]),
        (("none", "relapse", "death without relapse"), {}, "relapse", ["death without relapse"]),
        (("alive", "cancer death", "non-cancer death"), {}, "cancer death", ["non-cancer death"]),
        (("lost", "emigrated", "alive", "dead"), {}, "dead", []),
        (("censored", "death", "ltx", "withdrawn"), {"positive": "ltx"}, "ltx", ["death"]),
        (
            ("alive", "Non-small cell cancer", "MI"),
            {"positive": "MI"},
            "MI",
            ["Non-small cell cancer"],
        ),
        (("no event", "nonfatal MI", "death"), {"positive": "death"}, "death", ["nonfatal MI"]),
        (("censored", "graft lost", "death"), {"positive": "death"}, "death", ["graft lost"]),
        (("no MI", "MI", "withdrew consent"), {}, "MI", []),
        (("Alive (NED)", "Dead (cancer)", "Dead (other)"), {}, "Dead (cancer)", ["Dead (other)"]),
        (("alive", "Dead", "Daed"), {"positive": "Dead", "censored": "alive"}, "Dead", ["Daed"]),
        (("functioning", "graft lost"), {}, "graft lost", []),
        (("relapse", "death"), {"positive": "relapse"}, "relapse", ["death"]),
        (("a", "b", "c"), {"event": "status", "positive": "b", "censored": []}, "b", ["a", "c"]),
    ],
)
def test_labels_that_are_neither_the_event_nor_censored_compete(labels, keys, event, competing):
    roles = read(table := status(*labels), horizon=500.0, **keys).roles
    cells = table["status"].astype(str)
    assert roles["event"].values.tolist() == (cells == event).tolist()
    assert ("competing" in roles) == bool(competing)
    if competing:
        found = np.array(roles["competing"].levels)[roles["competing"].values.astype(int)]
        assert found.tolist() == [cell if cell in competing else "" for cell in cells]


@pytest.mark.parametrize(
    ("labels", "keys", "fix"),
    [
        ((0, 1, 2), {}, "Set `positive`"),
        (("alive", "relapse", "death"), {}, "Set `positive`"),
        ((1, 2, 3), {"positive": 1}, "under `censored`"),
        ((0, 1, 2), {"positive": 0}, "under `censored`"),
        (("alive", "alive with disease", "dead"), {"positive": "dead"}, "under `censored`"),
        (("alive", "unknown", "dead"), {"positive": "dead"}, "under `censored`"),
        (("Alive", "Non-Hodgkin Lymphoma", "Diseases of Heart"), {}, "Set `positive`"),
        (("alive", "Non-Hodgkin lymphoma death", "cardiac death"), {}, "Set `positive`"),
        (("functioning", "lost"), {}, "Set `positive`"),
        (("working", "lost", "dead"), {"positive": "dead"}, "under `censored`"),
        (("censored", "discharged alive", "died"), {"positive": "died"}, "only end follow-up"),
        (("alive", "Transferred out", "Dead"), {"positive": "Dead"}, "only end follow-up"),
        (("alive", "Completed", "Dead"), {"positive": "Dead"}, "only end follow-up"),
        (("alive", "Daed", "Dead"), {"positive": "Dead"}, "'Daed' may mean the same as 'Dead'"),
        (("alive", "Deceased", "Dead"), {"positive": "Dead"}, "may mean the same as 'Dead'"),
        (("alive", "alvie", "Dead"), {"positive": "Dead"}, "may mean the same as 'alive'"),
        (range(13), {"positive": 1, "censored": 0}, "the limit is 10"),
    ],
)
def test_causes_that_no_convention_settles_are_refused(labels, keys, fix):
    with pytest.raises(InputError, match=fix):
        read(status(*labels), **keys)


def intervals(start="start", stop="stop", id="patient"):
    """A treatment starts in the second of a patient's rows, which half of them have."""
    first = pd.DataFrame({id: range(N), "x": X, start: 0, stop: DAYS, "died": EVENT, "treated": 0})
    second = first.assign(**{start: ENTRY + 1}, treated=1)[::2]
    first.loc[::2, [stop, "died"]] = np.c_[ENTRY + 1, 0 * EVENT][::2]
    table = pd.concat([first, second]).sort_values([id, start], ignore_index=True)
    return table.assign(centre=table[id] % 4)


@pytest.mark.parametrize(
    ("start", "stop", "id"),
    [
        ("tstart", "tstop", "id"),
        ("time0", "time1", "patient"),
        ("_t0", "_t", "zz"),
        ("Entry", "Exit", "patient"),
        ("age at entry", "age at exit", "patient"),
    ],
)
def test_start_and_stop_are_recognised_with_their_subject(start, stop, id):
    table = intervals(start, stop, id).sample(frac=1, random_state=0)
    of_patient = table.groupby(id)
    table["length"] = table[stop] - table[start]
    table["total"], table["ever"] = (of_patient[name].transform("max") for name in (stop, "died"))
    dataset = read(table, stop, event="died")
    assert names(dataset) == ["x", "treated", "centre"]
    assert dataset.observed.entries.tolist() == table[start].tolist()
    assert dataset.observed.subjects.tolist() == dataset.groups[:, 0].tolist() == table[id].tolist()
    assert "entry" in read(table.drop(columns="ever"), stop).roles


def test_a_centre_is_a_group_and_no_subject():
    table = intervals()
    dataset = read(table, "stop", group="centre")
    assert dataset.observed.subjects.tolist() == table.patient.tolist()
    assert dataset.groups.max() == 3
    assert read(table, "stop", id="patient").groups.max() == N - 1
    late = {"entry": ENTRY, "time": DAYS, "died": EVENT, "centre": np.arange(N) % 4}
    assert read(late, group="centre").roles.keys() == {"event", "entry"}
    assert "entry" not in read(late, entry=False).roles


def test_an_age_at_entry_is_a_predictor_of_a_duration():
    dataset = read({"age_at_entry": 1 + ENTRY % 2, "time": DAYS, "died": EVENT})
    assert names(dataset) == ["x", "age_at_entry"]


def test_a_flag_is_no_entry_unless_it_is_plainly_named():
    table = {"time": DAYS, "died": EVENT}
    for name in "enrolled", "T0", "recruitment":
        assert names(read({name: np.arange(N) % 3, **table})) == ["x", name]
    for name in "entry", "tstart", "time0":
        assert "entry" in read({name: np.arange(N) % 3, **table}).roles
    with pytest.raises(InputError, match="`entry = false`"):
        read({"recruitment": np.arange(N) % 8, "time": DAYS + 9, "died": EVENT})
    assert read({"start": 50 + X[::-1], "end": 50 + X, "died": EVENT}, "end").task == "regression"


@pytest.mark.parametrize(("digits", "days"), [(0, 1), (1, 1), (6, 30)])
def test_a_column_that_adds_the_time_to_another_stays_out(digits, days):
    rng = np.random.default_rng(1)
    age, table = rng.normal(60, 10, N), {f"c{n}": rng.normal(60, 10, N) for n in range(30)}
    now = changed({"q": (age + DAYS / 365.25).round(digits)}, 5, q=6.0).q.mask(X > 1.8)
    table |= {"p": age.round(), "q": now, "time": (DAYS / days).round(1), "died": EVENT}
    assert names(read(table))[-2:] == ["c29", "p"]
    assert "q" in names(read(table, keep=["q"]))


def test_an_age_at_the_start_of_each_row_stays_in():
    table = pd.DataFrame({"id": np.arange(N).repeat(20), "start": np.tile(np.arange(20) * 90, N)})
    table = table.assign(stop=table.start + 90, age=(50 + 9 * X).round()[table.id])
    table["died"] = EVENT[table.id] * (table.start == table.start.max())
    table["now"] = table.age + table.start // 365
    assert names(read(table, "stop")) == ["age", "now"]


def test_what_programs_add_to_a_table_stays_out():
    stset = {"_st": 1, "_d": EVENT, "_origin": ENTRY[::-1], "_t": DAYS, "_t0": 0}
    assert names(read(stset, "_t")) == ["x"]
    table = intervals().assign(enum=lambda t: t.treated + 1, any=lambda t: t.died)
    table["died"] *= 1 + table.patient % 3 // 2
    assert names(read(table, "stop", event="died", positive=1)) == ["x", "treated", "centre"]


def test_an_event_counts_once_for_a_subject_but_for_each_eye():
    visits = pd.DataFrame({"id": range(N), "x": X, "time": DAYS, "died": EVENT, "site": CAUSE})
    visits = visits.loc[visits.index.repeat(2)].assign(site=lambda t: t.id % 4)
    for keys in {}, {"group": "id"}, {"group": "site"}:
        with pytest.raises(InputError, match=r"in 'id' repeat one time .* Keep one row"):
            read(visits, **keys)
    assert len(read(visits, group=False)) == 2 * N
    eyes = visits.assign(time=visits.time + visits.died * np.tile([0, 9], N))
    assert len(read(eyes)) == len(read(eyes, group="site")) == 2 * N


def changed(table, row, **cells):
    """`row` is numbered as in the file."""
    table = pd.DataFrame(table).astype(object)
    table.loc[row - 2, list(cells)] = list(cells.values())
    return table


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (changed(intervals(), 4, start=9000), {}, "after the end of follow-up, 'stop', in row 4"),
        (changed(intervals(), 3, start=0), {}, "rows 2, 3 are of one subject in 'patient', and ov"),
        (changed(intervals(), 3, centre=1), {"group": "centre"}, "rows 2, 3 .* differ in their"),
        (intervals().drop(columns="patient"), {}, "Add a column of subjects"),
        (intervals().drop(columns="patient").sort_values("stop"), {}, "Add a column of subjects"),
        (intervals().assign(died=lambda t: EVENT[t.patient]), {}, "the same in all rows"),
        (changed(intervals(), 2, start=None), {}, "'start' is empty in row 2, .* with 0"),
        (intervals(start="a"), {}, "'a' is the time at which the subject's last row ended"),
        (intervals(), {"target": "start"}, "Make 'stop' the `target`"),
    ],
)
def test_intervals_that_cannot_be_right_are_refused(table, keys, message):
    with pytest.raises(InputError, match=message):
        read(table, **{"target": "stop", **keys})


def test_intervals_are_fitted_as_by_lifelines_and_scored_again(command):
    table = intervals().drop(columns="centre")
    changed(table, 4, stop=0).to_csv("t.csv", index=False)
    told = command("fit t.csv --target stop --algorithm cox --horizon 400").stderr
    assert "no time at risk (row 4;" in told
    shown = json.loads(command("show 1 --format json").stdout)
    peer = CoxTimeVaryingFitter().fit(table.drop(2), "died", id_col="patient")
    assert [term["coefficient"] for term in shown["terms"]] == pytest.approx(peer.params_, abs=1e-4)
    scored = json.loads(command("evaluate 1 t.csv --format json").stdout)
    assert scored["n"] == len(table) - 1
    changed(table, 3, start=0).to_csv("u.csv", index=False)
    assert "overlap" in command("evaluate 1 u.csv", 2).stderr


def test_an_outside_estimator_is_refused_times_of_entry(command):
    intervals().to_csv("t.csv", index=False)
    refusal = command("fit t.csv --target stop --algorithm sklearn:Ridge", 2).stderr
    assert "calls for survival, which the method 'sklearn:Ridge' cannot do" in refusal


def dated(spelling="%Y-%m-%d", **more):
    spell = spelling if callable(spelling) else lambda dates: dates.dt.strftime(spelling)
    return {"x": X, "date_dx": spell(ORIGIN), "last_date": spell(END), "died": EVENT, **more}


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%dT00:00:00Z", "%Y/%m/%d 14:30", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y"),
        *("%d.%m.%Y", "%d.%m.%y", "%m/%d/%y 12:00 AM", "%d-%b-%y", "%b %d, %Y", "%A, %d %B %Y"),
        lambda dates: dates.dt.strftime("%d%b%Y:00:00:00").str.upper(),
        lambda dates: (dates - pd.Timestamp("1899-12-30")).dt.days,
    ],
)
def test_time_counts_in_days_from_the_origin(spelling):
    dataset = read(dated(spelling), "last_date")
    assert (dataset.target.name, names(dataset)) == ("days since date_dx", ["x"])
    assert dataset.target.values.tolist() == DAYS.tolist()


def test_entry_and_the_survivors_time_may_be_dates():
    table = {
        "born": ORIGIN - pd.Timedelta(days=20_000),
        "diagnosed": ORIGIN,
        "enrolled": ORIGIN + pd.to_timedelta(ENTRY, "D"),
        "death_date": END.where(EVENT == 1),
        "last_contact": END - pd.to_timedelta(EVENT, "D"),
        "died": EVENT,
    }
    with pytest.raises(InputError, match="Choose from 'born', 'diagnosed', 'enrolled'"):
        read(table, "death_date")
    with pytest.raises(InputError, match="Make 'death_date' the `target`"):
        read(table, "last_contact", origin="diagnosed")
    dataset = read(table, "death_date", origin="diagnosed")
    assert dataset.target.values.tolist() == DAYS.tolist()
    assert dataset.observed.entries.tolist() == ENTRY.tolist()
    assert names(dataset) == ["x"]


@pytest.mark.parametrize(("pause", "drop"), [(0, []), (30, []), (1, ["patient"])])
def test_the_start_of_a_later_row_is_no_origin(pause, drop):
    table = intervals().sample(frac=1, random_state=0).assign(x=lambda t: t.x + t.patient)
    table[["start", "stop"]] += pause * table[["treated"]].to_numpy()
    for name in "start", "stop":
        table[name] = ORIGIN.to_numpy()[table.patient] + pd.to_timedelta(table[name], "D")
    with pytest.raises(InputError, match=r"'start' differs between rows .* under `entry`"):
        read(table.drop(columns=drop), "stop")
    assert "entry" not in read(table, "stop", origin="start").roles


def early(dates):
    return dates.dt.strftime("03/%m/%Y")


def swapped(dates):
    return dates.dt.strftime("%Y-%d-%m").where(dates.dt.day <= 12, dates.dt.strftime("%d/%m/%Y"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (dated(early), "row 2: .* can be read with the day or the month first"),
        (dated(swapped), "may have swapped day and month"),
        (changed(dated("%d/%m/%Y"), 9, last_date="12/31/2020"), "row 9: .* has the month first"),
        (changed(dated(), 9, last_date="2021-02-30"), "row 9: '2021-02-30' is not a possible"),
        (changed(dated(), 9, last_date="9999-12-31"), "row 9: '9999-12-31' is not a possible"),
        (changed(dated(), 9, last_date="44196"), "row 9: '44196' is not a possible"),
        (changed(dated(), 9, last_date="1990-01-01"), "before the `origin` 'date_dx' in row 9"),
        (dated() | {"date_dx": ORIGIN.dt.year, "last_date": END.dt.year}, "not a possible date"),
    ],
)
def test_dates_that_are_wrong_or_ambiguous_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        read(table, "last_date", origin="date_dx")


def test_any_column_of_dates_may_show_the_order():
    dataset = read(dated(early, born="25/12/1950"), "last_date")
    days = END.dt.to_period("M").dt.start_time - ORIGIN.dt.to_period("M").dt.start_time
    assert dataset.target.values.tolist() == days.dt.days.tolist()


def test_new_rows_are_timed_as_the_training_rows_were(command):
    more = {"died": CAUSE, "enrolled": ORIGIN + pd.to_timedelta(ENTRY, "D")}
    pd.DataFrame(dated(**more)).to_excel("t.xlsx", index=False)
    pd.DataFrame(dated("%d.%m.%Y", **more)).to_csv("u.csv", index=False)
    keys = 'target = "last_date"\norigin = "date_dx"\npositive = 2\nhorizon = 400'
    grid = f'[[datasets]]\npath = "t.xlsx"\ntest = "u.csv"\n{keys}\n[[methods]]\nalgorithm = "cox"'
    Path("g.toml").write_text(grid)
    command("submit g.toml")
    (run,) = json.loads(command("runs --format json").stdout)
    scored = json.loads(command("evaluate 1 u.csv --format json").stdout)["metrics"]
    for score in "c", "brier":
        assert (
            run[f"train_{score}"] == run[f"test_{score}"] == pytest.approx(scored[score]["value"])
        )
    Path("new.csv").write_text("x\n0.5\n")
    assert "probability" in command("predict 1 new.csv").stdout


def test_init_settles_the_registry_from_its_target(command):
    command(f"init {REGISTRY} --target last_contact")
    (keys,) = tomllib.loads(Path("grid.toml").read_text())["datasets"]
    expected = {"origin": "diagnosed", "event": "status", "positive": "relapse", "id": "patient_id"}
    assert keys.items() >= {**expected, "censored": ["alive", "lost to follow-up"]}.items()
    assert "competing events, 'died in remission'" in command("submit grid.toml --dry-run").stdout
