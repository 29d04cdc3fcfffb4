"`killed_at.py N ARGUMENTS` is `python -m seqkit ARGUMENTS`, killed as its Nth update begins."

import os
import signal
import sys
from itertools import count

from torch.optim.optimizer import register_optimizer_step_pre_hook

from seqkit.__main__ import _main

last, updates = int(sys.argv[1]), count(1)
register_optimizer_step_pre_hook(
    lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(updates) == last else None
)
sys.exit(_main(sys.argv[2:]))
