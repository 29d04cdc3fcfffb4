"Making batches on one core: the loader, the collator and the schemes."

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from matplotlib.figure import Figure
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorForLanguageModeling

import seqkit as sk
from benchmarks.common import RESULTS, Batch, Result, drain, peer_tokenizers, seconds, stock_collate
from seqkit.batches.loader import stream_of

ROWS, LENGTH = 64, 1024
PADDED, FLOOR = "MLMLoader, padded", "floor: fill three int64 arrays"
TUNED, RUST = "tuned PyTorch, from tensors", "transformers, Rust tokenizer"


def epoch(corpus: sk.Corpus | sk.Mixture, **options: Any) -> Callable[[], None]:
    "A job that runs one whole epoch, planning included."
    return partial(drain, sk.MLMLoader(corpus, max_length=LENGTH, **options))


def in_batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + ROWS] for start in range(0, len(items), ROWS)]


def each(function: Callable[[Any], Any], batches: list[Any]) -> Callable[[], None]:
    return lambda: drain(map(function, batches))


def fill(shape: tuple[int, ...]) -> list[Any]:
    return [np.full(shape, 1, np.int64) for _ in range(3)]


def speeds(texts: list[str]) -> dict[str, float]:
    "Millions of real tokens a second. The slow peers see the first 1,280 proteins."
    tokenizer, (slow, rust) = sk.ProteinTokenizer.esm2(), peer_tokenizers()
    corpus, few = sk.Corpus.from_sequences(texts, tokenizer), in_batches(texts[:1280])
    tensors = [torch.tensor(ids[:LENGTH]) for ids in corpus.column("input_ids")]
    shapes = [batch["input_ids"].shape for batch in sk.MLMLoader(corpus, batch_size=ROWS)]
    thirds = [corpus.select(slice(first, None, 3)) for first in range(3)]
    mixture = sk.Mixture(thirds, [len(part) for part in thirds], by="rows")  # the same tokens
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
        FLOOR: each(fill, shapes),
        PADDED: epoch(corpus, batch_size=ROWS),
        "MLMLoader, max_tokens=65536": epoch(corpus, max_tokens=ROWS * LENGTH),
        "MLMLoader, max_tokens=65536, packed": epoch(corpus, max_tokens=ROWS * LENGTH, pack=True),
        "MLMLoader, max_tokens=8192": epoch(corpus, max_tokens=8192),
        "MLMLoader, max_tokens=8192, packed": epoch(corpus, max_tokens=8192, pack=True),
        "MLMLoader, padded, a mixture of three": epoch(mixture, batch_size=ROWS),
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


def draw(speed: dict[str, float]) -> None:
    figure = Figure((7.5, 3.8), layout="constrained")
    axis, names = figure.subplots(), sorted(speed, key=speed.__getitem__)
    colours = ["#0072B2" if name.startswith("MLM") else "#999999" for name in names]
    bars = axis.barh(names, [speed[name] for name in names], color=colours, log=True)
    axis.bar_label(bars, fmt="{:,.3g}", padding=3)
    axis.set(xlabel="million real tokens a second, one core", xlim=(0.1, 3 * max(speed.values())))
    figure.savefig(RESULTS / "batches.png", dpi=140)


def speed_results(texts: list[str]) -> Iterator[Result]:
    speed = speeds(texts)
    draw(speed)
    for name, value in speed.items():
        compared = ""
        if name == PADDED:
            share, times = value / speed[FLOOR], value / speed[TUNED]
            compared = f"{times:.0f} x tuned PyTorch; {share:.0%} of the floor"
        elif name.startswith("MLMLoader"):
            compared = f"{value / speed[PADDED]:.2f} x padded"
        elif name.startswith("MLMCollator"):
            times = value / speed["Rust tokenizer and torch_mask_tokens"]
            compared = f"{times:.0f} x Rust and torch_mask_tokens"
        yield Result(name, f"{value:,.3g} M tokens/s", compared)


def profile_results(texts: list[str]) -> Iterator[Result]:
    "Where the time of one batch goes."
    corpus = sk.Corpus.from_sequences(texts, sk.ProteinTokenizer.esm2())
    for name, layout in {
        "padded": {"batch_size": ROWS},
        "max_tokens=8192": {"max_tokens": 8192},
        "max_tokens=8192, packed": {"max_tokens": 8192, "pack": True},
    }.items():
        loader = sk.MLMLoader(corpus, fixed_masks=True, **layout)
        stream, shapes = stream_of(loader), [batch["input_ids"].shape for batch in loader]
        plans = list(stream.plans(0))
        jobs = {
            "all": partial(drain, loader),
            "writing": each(stream.write, plans),
            "calls": each(stream.write, [plan[:0] for plan in plans]),
            "floor": each(fill, shapes),
        }
        micro = {job: 1e6 * taken / len(plans) for job, taken in seconds(jobs, 21).items()}
        parts = {
            "filling": micro["floor"],
            "gathering and masking": micro["writing"] - micro["calls"] - micro["floor"],
            "calling the kernel and making tensors": micro["calls"],
            "planning and the loop": micro["all"] - micro["writing"],
        }
        shares = "; ".join(f"{part} {taken / micro['all']:.0%}" for part, taken in parts.items())
        yield Result(name, f"{micro['all']:.0f} µs a batch", shares)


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
            yield Result(f"`{name}`", f"{speed / 1e6:.0f} M tokens/s", f"{share:.0%} of plain")
    yield from track_results(texts)


def track_results(texts: list[str]) -> Iterator[Result]:
    "Labels, loss weights and strands against plain masking of the same corpus."
    ss3 = [("HHHHCCEE" * len(text))[: len(text)] for text in texts]
    table = {"sequence": texts, "ss3": ss3, "kind": [len(text) % 3 for text in texts]}
    proteins = sk.Corpus.build(Dataset.from_dict(table), sk.ProteinTokenizer.esm2())
    for_proteins: dict[str, Callable[[], None]] = {
        "LabelLoader(labels=...)": partial(
            drain, sk.LabelLoader(proteins, labels="kind", max_length=LENGTH, batch_size=ROWS)
        ),
        "LabelLoader(token_labels=...)": partial(
            drain, sk.LabelLoader(proteins, token_labels="ss3", max_length=LENGTH, batch_size=ROWS)
        ),
    }
    genes = sk.read_sequences(sk.sample_path("cds"))["sequence"][:]
    repeats = [gene[:200].lower() + gene[200:] for gene in genes] * 10
    dna = sk.Corpus.from_sequences(repeats, sk.NucleotideTokenizer(), soft_masked=True)
    strands, weights = {"reverse_complement": 0.5}, {"soft_masked_weight": 0.1}
    for_dna = {
        ", ".join(f"{name}={value}" for name, value in options.items()): epoch(
            dna, batch_size=ROWS, **options
        )
        for options in (strands, weights, strands | weights)
    }
    for corpus, jobs in [(proteins, for_proteins), (dna, for_dna)]:
        times = seconds({"plain": epoch(corpus, batch_size=ROWS), **jobs}, 11)
        for name in jobs:
            speed = corpus.lengths.clip(max=LENGTH).sum() / times[name]
            share = times["plain"] / times[name]
            yield Result(f"`{name}`", f"{speed / 1e6:.0f} M tokens/s", f"{share:.0%} of plain")
