"""What the forks of processes.py start with."""

import gc
import importlib

from gpq.service.runs._execution import prepare

prepare(settings=None)
for name in "commands._fitting", "reports.formats._formats", "workers._fleet", "workers._local":
    importlib.import_module(f"gpq.service.{name}")
gc.freeze()
