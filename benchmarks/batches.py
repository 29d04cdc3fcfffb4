"Making batches on one core: the loader, the collator, the schemes and the tokenizers."

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorForLanguageModeling

import seqkit as sk
from benchmarks.common import Batch, Result, drain, peer_tokenizers, seconds, stock_collate

ROWS, LENGTH = 64, 1024
PADDED, FLOOR = "MLMLoader, padded", "floor: fill three int64 arrays"
TUNED, RUST = "tuned PyTorch, from tensors", "transformers, Rust tokenizer"


def epoch(corpus: sk.Corpus, **options: Any) -> Callable[[], None]:
    "A job that runs one whole epoch, planning included."
    return partial(drain, sk.MLMLoader(corpus, max_length=LENGTH, **options))


def in_batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + ROWS] for start in range(0, len(items), ROWS)]


def each(function: Callable[[Any], Any], batches: list[Any]) -> Callable[[], None]:
    return lambda: drain(map(function, batches))


def speeds(texts: list[str]) -> dict[str, float]:
    "Millions of real tokens a second. The slow peers see the first 1,280 proteins."
    tokenizer, (slow, rust) = sk.ProteinTokenizer.esm2(), peer_tokenizers()
    corpus, few = sk.Corpus.from_sequences(texts, tokenizer), in_batches(texts[:1280])
    tensors = [torch.tensor(ids[:LENGTH]) for ids in corpus.column("input_ids")]
    shapes = [batch["input_ids"].shape for batch in sk.MLMLoader(corpus, batch_size=ROWS)]
    masker = DataCollatorForLanguageModeling(rust)

    def tuned(rows: list[torch.Tensor]) -> Batch:
        ids = pad_sequence(rows, batch_first=True, padding_value=1)
        attended = (ids != 1).long()
        shown, labels = masker.torch_mask_tokens(ids, ids <= 3)
        return {"input_ids": shown, "attention_mask": attended, "labels": labels}

    def rust_then_mask(rows: list[str]) -> Batch:
        batch = rust(rows, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt")
        ids = batch["input_ids"]
        batch["input_ids"], batch["labels"] = masker.torch_mask_tokens(ids, ids <= 3)
        return dict(batch)

    whole = {
        FLOOR: each(lambda shape: [np.full(shape, 1, np.int64) for _ in range(3)], shapes),
        PADDED: epoch(corpus, batch_size=ROWS),
        "MLMLoader, max_tokens=65536": epoch(corpus, max_tokens=ROWS * LENGTH),
        "MLMLoader, max_tokens=65536, packed": epoch(corpus, max_tokens=ROWS * LENGTH, pack=True),
        "MLMLoader, max_tokens=8192": epoch(corpus, max_tokens=8192),
        "MLMLoader, max_tokens=8192, packed": epoch(corpus, max_tokens=8192, pack=True),
        "MLMCollator, from strings": each(sk.MLMCollator(tokenizer, seed=0), in_batches(texts)),
        TUNED: each(tuned, in_batches(tensors)),
    }
    partial_jobs = {
        "Rust tokenizer and torch_mask_tokens": each(rust_then_mask, few),
        RUST: each(stock_collate(rust), few),
        "transformers, EsmTokenizer": each(stock_collate(slow), few),
    }
    real = corpus.lengths.clip(max=LENGTH) / 1e6
    return {name: real.sum() / taken for name, taken in seconds(whole, 21).items()} | {
        name: real[:1280].sum() / taken for name, taken in seconds(partial_jobs, 3).items()
    }


def speed_results(speed: dict[str, float]) -> Iterator[Result]:
    for name, value in speed.items():
        line = partial(Result, name, f"{value:,.3g} M tokens/s")
        if name == PADDED:
            share, times = value / speed[FLOOR], value / speed[TUNED]
            yield line(f"{share:.0%} of the floor", "50%; aim 80%", share >= 0.5)
            yield Result("", "", f"{times:.0f} x tuned PyTorch", "20 x", times >= 20)
        elif name.startswith("MLMLoader"):
            yield line(f"{value / speed[PADDED]:.2f} x padded", "1 x", value >= speed[PADDED])
        elif name.startswith("MLMCollator"):
            times = value / speed["Rust tokenizer and torch_mask_tokens"]
            yield line(f"{times:.0f} x Rust and torch_mask_tokens", "50 x", times >= 50)
        else:
            yield line()


def scheme_results(texts: list[str]) -> Iterator[Result]:
    "Each scheme against plain masking of the same corpus."
    weights = [np.where(np.arange(len(text) + 1) % 50 < 10, 8.0, 1.0) for text in texts]
    halves = [f"{text[: len(text) // 2]}|{text[len(text) // 2 :]}" for text in texts]
    chains = sk.Corpus.build(
        Dataset.from_dict({"sequence": halves, "w": weights}), sk.ProteinTokenizer()
    )
    genes = sk.Corpus.build([sk.sample_path("cds")] * 20, sk.CodonTokenizer())
    for_chains: list[dict[str, Any]] = [
        *({"rate": rate} for rate in ("uniform", "cosine", "betalinear30")),
        *({"span": 3}, {"token_weights": "rare"}, {"position_weights": "w"}, {"chain": -1}),
        *({"replace": rule} for rule in ("frequency", "blosum62", "vocabulary")),
        *({"crop": crop} for crop in ("start", "center", "windows", "chains")),
    ]
    for corpus, schemes in [(chains, for_chains), (genes, [{"replace": "synonymous"}])]:
        jobs = {"plain": epoch(corpus, batch_size=ROWS)}
        for scheme in schemes:
            ((name, value),) = scheme.items()
            options = scheme if name == "crop" else {"masking": sk.Masking(**scheme)}
            jobs[f"{name}={value!r}"] = epoch(corpus, batch_size=ROWS, **options)
        times, cropped = seconds(jobs, 11), corpus.lengths.clip(max=LENGTH).sum()
        for name, taken in list(times.items())[1:]:
            speed = (corpus.lengths.sum() if "windows" in name else cropped) / taken
            share = speed / (cropped / times["plain"])
            yield Result(
                f"`{name}`",
                f"{speed / 1e6:.0f} M tokens/s",
                f"{share:.0%} of plain",
                "33%",
                share >= 1 / 3,
            )


def tokenizer_results(texts: list[str]) -> Iterator[Result]:
    "`tokenizer(batch, padding=True, return_tensors='pt')`, against Rust on the same strings."
    rust = peer_tokenizers()[1]
    genes = [
        gene for gene in sk.read_sequences(sk.sample_path("cds"))["sequence"] if len(gene) % 3 == 0
    ]
    for tokenizer in (sk.ProteinTokenizer.esm2(), sk.FM4BioTokenizer(), sk.CodonTokenizer()):
        rows = (genes if isinstance(tokenizer, sk.CodonTokenizer) else texts)[:640]
        options = {"padding": True, "return_tensors": "pt", "verbose": False}
        calls = {"ours": tokenizer, "rust": rust}
        times = seconds(
            {k: each(partial(call, **options), in_batches(rows)) for k, call in calls.items()}, 5
        )
        speed, ratio = sum(map(len, rows)) / times["ours"] / 1e6, times["rust"] / times["ours"]
        yield Result(
            type(tokenizer).__name__,
            f"{speed:.0f} M letters/s",
            f"{ratio:.0f} x Rust",
            "10 x",
            ratio >= 10,
        )
