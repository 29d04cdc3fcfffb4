"One rank of a run of the many-GPUs tutorial's recipes. Writes the rows that each recipe saw."

import json
import os
import sys
from pathlib import Path

import torch
from helpers import ROOT
from lightning.pytorch.callbacks import ModelCheckpoint

import seqkit as sk

out, seen, recipes = Path(sys.argv[1]), {}, {"__name__": __name__}
for cell in json.loads((ROOT / "nbs/tutorials/many_gpus.ipynb").read_bytes())["cells"]:
    source = "".join(cell["source"])
    if cell["cell_type"] == "code" and source.startswith(("import ", "def ", "class ")):
        exec(source, recipes)

corpus = sk.Corpus.build(
    sk.sample_path("proteins"), sk.ProteinTokenizer.esm2(), path=out / "corpus"
)


class Recorded(sk.MLMLoader):
    def __iter__(self):
        for batch in super().__iter__():
            seen.setdefault(name, []).append(batch["index"].tolist())
            yield batch


def start():
    options = {"max_length": 200, "max_tokens": 1000, "pack": True, "return_index": True}
    return recipes["small_model"](), Recorded(corpus.select(slice(61)), **options), str(out / name)


name = "accelerate"  # each recipe stops, and then resumes into a second epoch
recipes["with_accelerate"](*start(), epochs=1)
recipes["with_accelerate"](*start(), epochs=2)

name = "trainer"
recipes["with_trainer"](*start(), steps=3)
torch.distributed.barrier()
recipes["with_trainer"](
    *start(), steps=len(seen["accelerate"]), checkpoint=str(out / "trainer/checkpoint-3")
)

name = "lightning"
ranks = {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}
saver = ModelCheckpoint(out, "lightning", every_n_train_steps=8)  # early in the second epoch
recipes["with_lightning"](*start(), epochs=2, max_steps=8, callbacks=[saver], **ranks)
recipes["with_lightning"](*start(), epochs=2, checkpoint=out / "lightning.ckpt", **ranks)

(out / f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
