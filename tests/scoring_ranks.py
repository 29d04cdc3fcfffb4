"What the tests of `embed` and `score_variants` run in processes of their own."

import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist
from helpers import sharp, tiny_esm
from torch.nn.parallel import DistributedDataParallel

import seqkit as sk
from seqkit.__main__ import _main

tokenizer, path = sk.ProteinTokenizer.esm2(), Path(sys.argv[2])
model, passes = sharp(tiny_esm(tokenizer)), []
model.esm.register_forward_hook(lambda *_: passes.append(1))
texts = ["MKVLAGHWQCDEFIPRSTYNMKVLA", "GA", "CASSLAPG", "W", "CASSLAPGATNEKL"]
corpus, small = sk.Corpus.from_sequences(texts, tokenizer), {"max_length": 12, "max_tokens": 12}

if sys.argv[1] == "kill":
    kill = partial(os.kill, os.getpid(), signal.SIGKILL)
    model.esm.register_forward_hook(lambda *_: kill() if len(passes) > 3 else None)
    sk.embed(model, corpus, pool=None, path=path, **small)

dist.init_process_group("gloo")
rank, wrapped = dist.get_rank(), DistributedDataParallel(model)
score = partial(sk.score_variants, wrapped, tokenizer, texts[0], **small)
for job in [
    partial(sk.embed, wrapped, corpus, **small),
    partial(sk.embed, wrapped, corpus, pool=None, overlap=3, **small),
    partial(sk.embed, wrapped, corpus.select([1])),  # fewer rows than ranks
    partial(score, ["K2R", "A5G:Q9W", "L24P", "M1A"]),
    partial(score, ["K2R"]),
]:
    passes.clear()
    expected, total = job(distributed=False), len(passes)
    passes.clear()
    assert np.array_equal(job(), expected) and len(passes) == len(range(rank, total, 2))
    if job.func is sk.embed:
        assert np.array_equal(job(path=path / "v.npy"), expected)

# What goes wrong on one rank is an error on both.
with pytest.raises(ValueError, match="different sequences"):
    sk.embed(model, corpus.select([rank]))
with pytest.raises(ValueError, match="different sequences"):
    score([["K2R", "K2A"][rank]])
with pytest.raises(ValueError, match="name a file"):
    sk.embed(model, corpus, path=path)
with pytest.raises(ValueError, match="layers 0 to 2"):
    sk.embed(model, corpus.select([1]), layer=9)

if rank == 0:
    model.save_pretrained(path / "model")
    tokenizer.save_pretrained(path / "model")
    (path / "in.csv").write_text("mutant\nK2R\nA5G\n")
    (path / "in.txt").write_text("\n".join(texts))
dist.barrier()
flags = ["--model", str(path / "model"), "--max-length=12", "--max-tokens=12", "--out"]
assert _main(["score", f"{path}/in.csv", "--sequence", texts[0], *flags, f"{path}/out.csv"]) == 0
assert _main(["embed", f"{path}/in.txt", *flags, f"{path}/out.npy"]) == 0
dist.barrier()
assert np.allclose(np.load(path / "out.npy"), sk.embed(model, corpus, **small), atol=1e-5)
written = np.loadtxt(path / "out.csv", delimiter=",", skiprows=1, usecols=1)
assert np.allclose(written, score(["K2R", "A5G"]), atol=1e-5)
dist.destroy_process_group()
print("all agree")
