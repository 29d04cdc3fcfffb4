"Building with a BPE tokenizer, on one machine and on a local Ray."

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from datasets import Dataset
from tokenizers import Tokenizer, models, trainers
from transformers import PreTrainedTokenizerFast

import seqkit as sk
from benchmarks.common import Result, seconds
from benchmarks.storage import fasta_text, write_copies
from seqkit.corpus.distributed import local_ray

SIZE = 20_000_000  # bytes of FASTA


def trained_bpe(texts: list[str]) -> PreTrainedTokenizerFast:
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "mask_token": "<mask>"}
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    trainer = trainers.BpeTrainer(
        vocab_size=1000, special_tokens=[*special.values()], show_progress=False
    )
    backend.train_from_iterator(texts[:1000], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def ray_results(table: Dataset) -> Iterator[Result]:
    tokenizer, text = trained_bpe(list(table["sequence"])), fasta_text(table, 60)
    copies = -(-SIZE // len(text))
    with tempfile.TemporaryDirectory() as folder:
        source = write_copies(Path(folder, "proteins.fa.gz"), gzip.compress(text, 1), copies)
        store, reports = Path(folder, "store"), []

        def build(engine: str | None) -> None:
            corpus = sk.Corpus.build(source, tokenizer, path=store, engine=engine, progress=False)
            reports.append(corpus.report)
            shutil.rmtree(store)

        def timed(engine: str | None) -> float:
            return seconds({"build": lambda: build(engine)}, 3 if engine else 1)["build"]

        times = {}
        for name, threads in [("one thread", "false"), ("the tokenizer's own threads", "true")]:
            with patch.dict("os.environ", TOKENIZERS_PARALLELISM=threads):
                times[f"without Ray, {name}"] = timed(None)
        for name, cpus in [("one worker", 1), ("two workers", 2)]:
            with local_ray(cpus):
                times[f"on Ray, {name}"] = timed("ray")
    assert all(report == reports[0] for report in reports)
    size, alone = copies * len(text), times["without Ray, one thread"]
    for name, taken in times.items():
        speed = f"{size / taken / 1e6:.1f} MB/s"
        yield Result(
            f"BPE, {size / 1e6:.0f} MB, {name}", speed, f"{alone / taken:.2f} x one thread"
        )
