import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run(arguments, folder):
    script = f'"$0" -c "from gpq.cli._main import main; main()" {arguments}'
    command = ["sh", "-c", script, sys.executable]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", ["--help", "db upgrade"])
def test_a_full_stdout_is_one_line_of_error(tmp_path, arguments):
    ended = run(f"{arguments} > /dev/full", tmp_path)
    assert ended.stderr == "Error: No space left on device. The output is incomplete.\n"
    assert ended.returncode == 1


def test_a_closed_stdout_stops_nothing(tmp_path):
    ended = run("db upgrade >&-", tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert (tmp_path / "gpq.db").exists()
