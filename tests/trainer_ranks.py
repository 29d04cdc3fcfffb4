"One of test_trainer's two ranks. It runs several checks, and is killed in the last."

import gc
import os
import runpy
import sys
from pathlib import Path

import torch
from helpers import ROOT
from test_labels import assert_weighted_mean, one_update, weighted
from test_trainer import SGD, corpus, evaluations, loader_of, pretrain, trainer_for

from seqkit.__main__ import _main

out = Path(sys.argv[1])
trainer = trainer_for(out / "sgd", loader_of(corpus()), save_steps=3, **SGD)
trainer.train()
seen = {"weights": trainer.model.state_dict(), "log": trainer.state.log_history}
torch.save(seen | {"evaluations": evaluations(out)}, out / f"rank{os.environ['RANK']}.pt")
assert_weighted_mean(*one_update(out / "weighted", *weighted(1)))

del trainer


def keep_group():
    "The next command needs the group. A wrapped model that outlived it could hang its process."
    assert torch.nn.parallel.DistributedDataParallel not in set(map(type, gc.get_objects()))


torch.distributed.destroy_process_group = keep_group
assert _main(pretrain(out, "whole")) == 0
sys.argv[1:] = ["7", *pretrain(out, "broken")]
runpy.run_path(ROOT / "tests/killed_at.py")
