"""What the forks of processes.py start with."""

import gc
import importlib

from gpq.service.runs import _checkpoints
from gpq.service.runs._execution import prepare
from gpq.service.workers import _loop, _pool

prepare(settings=None)
for name in "_experiments", "grid._plan", "reports.formats._rendering":
    importlib.import_module(f"gpq.service.{name}")
# The tests mostly wait for these clocks.
_loop.HEARTBEAT_SECONDS, _pool._ROUND_SECONDS, _pool._BUSY_SECONDS = 0.25, 0.15, 0.3
_pool.GRACE_SECONDS = 2.5
_checkpoints._CHECKPOINT_WAIT, _checkpoints._FIRST_FRONT = 5, 0.3
gc.freeze()
