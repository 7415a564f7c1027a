"""What the forks of processes.py start with."""

import gc
import importlib

from gpq.service.runs._execution import prepare

prepare(settings=None)
for name in "_experiments", "grid._plan", "reports.formats._rendering", "workers._pool":
    importlib.import_module(f"gpq.service.{name}")
gc.freeze()
