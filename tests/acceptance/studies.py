"""Local commands as real processes, in a folder of their own."""

from contextlib import suppress

import sqlalchemy as sa
from acceptance.processes import Gpq
from commands import sql
from servers import wait_until


class Study:
    """A folder with a database, and the gpq processes started in it."""

    def __init__(self, folder):
        self.folder = folder
        self.url = f"sqlite:///{folder / 'gpq.db'}"
        self.processes, self.env = [], {}

    def grid(self, *methods, name="study", repeats=1):
        path = self.folder / f"{name}.toml"
        head = f'name = "{name}"\nrepeats = {repeats}\n'
        head += '[[datasets]]\nname = "diabetes"\nsource = "sklearn:diabetes"\n'
        path.write_text(head + "".join(f"[[methods]]\n{method}\n" for method in methods))
        return path

    def start(self, *arguments, terminal=None):
        output, messages = (self.folder / f"{len(self.processes)}.{end}" for end in ("out", "err"))
        process = Gpq(arguments, self.folder, self.env, output, terminal or messages)
        self.processes.append(process)
        return process

    def run(self, *arguments):
        return ended(self.start(*arguments))

    def worker_on(self, run_id, other_than=None):
        """Wait until a process computes the run, and return its id."""

        def find():
            with suppress(sa.exc.DBAPIError):  # nothing is stored yet
                held = f"SELECT worker FROM runs WHERE id = {run_id} AND status = 'running'"
                for (worker,) in sql(self.url, held):
                    if (pid := int(worker.rpartition(":")[2])) != other_than:
                        return pid
            assert self.processes[-1].poll() is None, self.processes[-1].messages.read_text()
            return None

        return wait_until(find)


def ended(process):
    """The exit status, output and messages, once the process and all its workers are gone."""
    code, messages = process.wait_for_all(), process.messages.read_text()
    assert "Traceback" not in messages
    return code, process.output.read_text(), messages
