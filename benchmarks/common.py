"Timing, and the peers that several benchmarks share."

import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from transformers import AutoTokenizer, DataCollatorForLanguageModeling, EsmTokenizer

import seqkit as sk

RESULTS = Path(__file__).parents[1] / "nbs/guides/results"
Batch = dict[str, Any]
Collate = Callable[[list[str]], Batch]


class Result(NamedTuple):
    "A line of the table."

    what: str
    measured: str
    compared: str = ""


def seconds(jobs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    "Each job's median time. They take turns, so that a noisy machine slows them alike."
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: median(taken[1:]) for name, taken in times.items()}  # the first round warms up


def drain(batches: Iterable[Any]) -> None:
    "Make every batch, holding one at a time as a training loop does."
    for _ in batches:
        pass


def peer_tokenizers() -> tuple[Any, Any]:
    "transformers' `EsmTokenizer`, and a Rust per-character tokenizer with the same vocabulary."
    ours = sk.ProteinTokenizer.esm2()
    with tempfile.TemporaryDirectory() as folder:
        ours.save_pretrained(folder)
        rust, vocabulary = AutoTokenizer.from_pretrained(folder), Path(folder, "vocab.txt")
        vocabulary.write_text("\n".join(ours.convert_ids_to_tokens(range(len(ours)))))
        return EsmTokenizer(str(vocabulary)), rust


def stock_collate(tokenizer: Any) -> Collate:
    "Strings to a batch in transformers' usual way."
    collator = DataCollatorForLanguageModeling(tokenizer)

    def collate(texts: list[str]) -> Batch:
        options = {"truncation": True, "max_length": 1024, "return_special_tokens_mask": True}
        encoded = tokenizer(texts, **options)
        return dict(
            collator([{name: encoded[name][i] for name in encoded} for i in range(len(texts))])
        )

    return collate
