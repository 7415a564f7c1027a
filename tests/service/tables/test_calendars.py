"""Dates in any display format are dates, and those that stand for none are refused."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from gpq.service.tables._reader import read_table

DAY = 21_508  # 2018-11-20, from 1960
SPSS_DAY = DAY + 137_775
RNG = np.random.default_rng(0)
START = pd.Timestamp("2012-01-01") + pd.to_timedelta(RNG.integers(0, 1800, 60), "D")
END = START + pd.to_timedelta(RNG.integers(1, 900, 60), "D")
COHORT = pd.DataFrame({"x": RNG.normal(size=60), "status": RNG.integers(0, 2, 60)})
FIT = "--target fu_end --algorithm cox"


@pytest.mark.parametrize(
    ("suffix", "formats", "number", "expected"),
    [
        ("dta", "%td %tdnn/dd/CCYY %-tdDD/NN/CCYY %dM_d,_CY", DAY, "2018-11-20"),
        ("dta", "%tc %tCDDmonCCYY_HH:MM", DAY * 864e5 + 36e5, "2018-11-20 01:00:00"),
        ("dta", "%tcHH:MM %tchh:mm_am", 54e5, "01:30:00"),
        ("dta", "%tw %twCCYY-ww", 58 * 52 + 1, "2018-01-08"),
        ("dta", "%ty %9.0g", 2018, 2018),
        ("sav", "DATE11 ADATE10 SDATE10 MOYR8 QYR8 WKYR10", SPSS_DAY * 86_400, "2018-11-20"),
        ("sav", "DATETIME20 YMDHMS19", SPSS_DAY * 86_400 + 60, "2018-11-20 00:01:00"),
        ("sav", "TIME8 DTIME11", 90_000, "25:00:00"),
        ("sav", "MONTH3 WKDAY3 F8.2", 3, 3),
        ("xpt", "YYMMDD10. MMDDYYS10. E8601DA. DATE11. WORDDATE. MONYY7.", DAY, "2018-11-20"),
        ("sas7bdat", "YYMMDD10. WORDDATE18. NLDATE. EURDFDE9. YYQ6.", DAY, "2018-11-20"),
        ("sas7bdat", "DATETIME22.3 E8601DT. DTDATE9.", DAY * 86_400, "2018-11-20 00:00:00"),
        ("sas7bdat", "BEST12. DOLLAR8.2 DAYS.", DAY, DAY),
    ],
)
def test_a_format_is_read_by_its_family(tmp_path, suffix, formats, number, expected):
    shown = {f"c{j}": name for j, name in enumerate(formats.split())}
    table = pd.DataFrame(dict.fromkeys(shown, (float(number), np.nan))).assign(y=1)
    write = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    write(table, tmp_path / f"t.{suffix}", variable_format=shown)
    read = read_table(tmp_path / f"t.{suffix}")[list(shown)]
    assert read.loc[1].tolist() == [expected] * len(shown)
    assert read.loc[2].isna().all()


def test_time_counts_between_dates_of_different_formats(command):
    days = [(dates - pd.Timestamp("1960")).days.astype(float) for dates in (START, END)]
    table = COHORT.assign(diag=days[0], fu_end=days[1])
    pyreadstat.write_dta(table, "t.dta", variable_format={"diag": "%td", "fu_end": "%tdnn/dd/YY"})
    assert "days from 'diag' to 'fu_end'" in command(f"fit t.dta {FIT}").output


@pytest.mark.parametrize(
    ("column", "date", "problem"),
    [
        ("diag", "1970-01-01", "is long before the other dates"),
        ("fu_end", "2090-03-04", "is in the future"),
        ("fu_end", "2018-11", "a date without a day"),
    ],
)
def test_a_date_that_gives_no_time_is_refused(command, column, date, problem):
    table = COHORT.assign(diag=START.astype(str), fu_end=END.astype(str))
    table.loc[3, column] = date
    table.to_csv("t.csv", index=False)
    said = command(f"fit t.csv {FIT}", 2).output
    assert f"row 5: {date!r}" in said
    assert problem in said


def test_months_alone_are_refused_as_dates(command):
    months = {"diag": START.strftime("%Y-%m"), "fu_end": END.strftime("%Y-%m")}
    COHORT.assign(**months).to_csv("t.csv", index=False)
    assert "a date without a day" in command(f"fit t.csv {FIT}", 2).output
