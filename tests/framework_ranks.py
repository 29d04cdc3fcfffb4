"One rank of a run of the many-GPUs tutorial's recipes. Writes what each saw and learnt."

import gc
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
from helpers import ROOT
from lightning.pytorch.callbacks import ModelCheckpoint

import seqkit as sk

out, seen, recipes = Path(sys.argv[1]), {}, {"__name__": __name__}
for cell in json.loads((ROOT / "nbs/tutorials/many_gpus.ipynb").read_bytes())["cells"]:
    source = "".join(cell["source"])
    if cell["cell_type"] == "code" and source.startswith(("import ", "from ", "def ", "class ")):
        exec(source, recipes)

corpus = sk.Corpus.build(
    sk.sample_path("proteins"), sk.ProteinTokenizer.esm2(), path=out / "corpus"
)


class Stopped(Exception):
    pass


class Recorded(sk.MLMLoader):
    def __iter__(self):
        for batch in super().__iter__():
            if len(rows) == stop:
                raise Stopped
            rows.append(batch["index"].tolist())
            yield batch


def run(name, folder, resume):
    "Two epochs of a recipe that saves every fourth step. Returns the weights."
    options = {"max_length": 200, "max_tokens": 1000, "pack": True, "return_index": True}
    model, loader = recipes["small_model"](), Recorded(corpus.select(slice(61)), **options)
    more = {"resume": resume} if name == "trainer" else {}
    if name == "lightning":
        saver = ModelCheckpoint(folder, "last", every_n_train_steps=4, enable_version_counter=False)
        more = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "callbacks": [saver]}
        more["checkpoint"] = folder / "last.ckpt" if resume else None
    with suppress(Stopped):
        recipes[f"with_{name}"](model, loader, str(folder), epochs=2, **more)
    torch.distributed.barrier()
    return {"weights": model.state_dict(), "rows": list(rows), "epoch": loader.epoch}


for name in ("accelerate", "trainer", "lightning"):
    rows, stop = [], None
    seen[name, "whole"] = run(name, out / name / "whole", resume=False)
    rows, stop = [], 8  # early in the second epoch
    seen[name, "stopped"] = run(name, out / name / "broken", resume=False)
    stop = None
    seen[name, "resumed"] = run(name, out / name / "broken", resume=True)

torch.save(seen, out / f"rank{os.environ['RANK']}.pt")
gc.collect()  # a wrapped model that outlives its group can hang the process
torch.distributed.destroy_process_group()
