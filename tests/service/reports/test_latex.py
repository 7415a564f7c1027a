import re
import subprocess

import numpy as np
import pytest
from servers import find_binary

from gpq.engine import Formula
from gpq.engine.expression._parsing import parse
from gpq.service.reports._document import Equation, Note, Section
from gpq.service.reports.formats._latex import equation, in_ascii, to_latex

pytestmark = pytest.mark.slow


def compiled_log(text, folder):
    (folder / "r.tex").write_text(text, "ascii")
    command = [find_binary("pdflatex"), "-fmt=pdflatex", "-halt-on-error", "-draftmode", "r.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-1500:]
    return done.stdout.decode("latin1")


def test_every_character_compiles(tmp_path):
    letters = [chr(code) for code in range(33, 0x1D800) if chr(code).isprintable()]
    known = [letter for letter in letters if "U+" not in in_ascii(letter)] + list("ə漢ж")
    blocks = [Note(letter) for letter in known]
    for letter in filter(str.isidentifier, known):
        formula = Formula._linear(0, [1], [letter])
        blocks.append(Equation("", "", {}, formula=formula))
    compiled_log(to_latex(Section("Letters", blocks)), tmp_path)
    assert (in_ascii("ℒ"), in_ascii("ə")) == ("L", "<U+0259>")


@pytest.mark.parametrize("shape", ["{0}", "({0})/({0})", "2*sqrt({0}) + exp({0})**2"])
def test_long_formulas_stay_on_the_page(shape, tmp_path):
    columns = [f"blood_pressure_{j}" for j in range(12)]
    weights = np.random.default_rng(0).normal(size=12)
    total = " + ".join(f"{w}*{name}/{columns[0]}" for w, name in zip(weights, columns, strict=True))
    formula = Formula(parse(shape.format(total), columns), tuple(columns))
    page = to_latex(Section("Long", [Equation("", "", {}, formula=formula)]))
    page = page.replace(r"\end{document}", equation("y", formula) + r"\end{document}")
    assert not re.search("Overfull", compiled_log(page, tmp_path))
