"""Units as laboratories write them, and files whose units differ from the training file's."""

from pathlib import Path

import pytest

from gpq.engine._units import read_unit


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, "1/nanoliter") for text in ("10^9/L", "10*9/L", "x10^9/L", "×10⁹/L", "10^3/uL")),
        ("IU/L", "U/L"),
        ("bpm", "1/min"),
        ("wk", "week"),
        ("Nm", "N*m"),
        ("J/kNm", "J/(kN*m)"),
        ("nm", "nanometer"),
        ("pct", "percent"),
        ("a.u.", "1"),
        ("deg C", "degC"),
    ],
)
def test_a_unit_is_read_as_it_is_meant(text, meant):
    found, expected = read_unit(text, ""), read_unit(meant, "")
    assert (found.dimensions, found.offset) == (expected.dimensions, expected.offset)
    assert found.step == pytest.approx(expected.step)


@pytest.mark.parametrize(
    ("trained", "same", "others"),
    [
        ("mg/dL", ["mg/dl", "mg dL-1", "MG/DL"], ["mEq/L", "mmol/L"]),
        ("years", ["yr", "Years", "y"], ["months", "mo", "Jahre"]),
        ("10^9/L", ["x10^9/L", "10*3/uL"], ["10^12/L"]),
        ("points", ["Point"], ["%"]),
        ("deg C", ["°C"], ["K"]),
    ],
)
def test_predict_refuses_another_unit(command, trained, same, others):
    def write(name, unit):
        rows = "".join(f"{x},{2.5 * x + x % 3}\n" for x in range(1, 13))
        Path(name).write_text(f"x,y\n{unit},kg\n{rows}", encoding="utf-8")

    write("train.csv", trained)
    command("fit train.csv --target y --task regression --algorithm lr")
    for unit in [*same, *others]:
        write("new.csv", unit)
        output = command("predict 1 new.csv", code=2 * (unit in others)).output
        assert ("No values are converted" in " ".join(output.split())) == (unit in others)
