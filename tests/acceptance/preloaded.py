"""What the forks of processes.py start with."""

import gc
import importlib

from gpq.service.runs._execution import prepare

prepare(settings=None)
for name in "_computing", "grid._plan", "reports.formats._rendering", "workers._fleet":
    importlib.import_module(f"gpq.service.{name}")
gc.freeze()
