"""Train one model to one held-out loss, from stock transformers' batches and from ours.

`make bench` runs it on the CPU with the smoke train's model. `make bench-gpu` runs it alone, with
a model of ESM-2 35M's size in bfloat16."""

import random
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise, repeat
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from transformers import DataCollatorForLanguageModeling, EsmConfig, EsmForMaskedLM
from transformers.trainer_pt_utils import LengthGroupedSampler

import seqkit as sk
from benchmarks.common import RESULTS, Batch, Result, peer_tokenizers
from seqkit.models.inputs import evaluating

RANDOM, GROUPED = "transformers, random", "transformers, length-grouped"
BUDGET, PACKED = "seqkit, token budget", "seqkit, packed"
COLOURS = {RANDOM: "#999999", GROUPED: "#E69F00", BUDGET: "#56B4E9", PACKED: "#0072B2"}
MAX_LENGTH, PAD, SEEDS, WARM_UP_STEPS = 1024, 1, 3, 10
# Random replacements are left out, since the two libraries draw them from different tokens.
OURS = {"masking": sk.Masking(mask=0.8, random=0), "crop": "start", "keep_ends": True}
STOCK = {"mask_replace_prob": 0.8, "random_replace_prob": 0.0}


class Size(NamedTuple):
    "The model, and how long it is trained."

    width: int
    layers: int
    heads: int
    learning_rate: float
    step_tokens: int
    run_tokens: int
    held_out_rows: int
    evaluations: int = 12


CPU = Size(64, 2, 4, 1e-3, step_tokens=2048, run_tokens=360_000, held_out_rows=30)
GPU = Size(480, 12, 20, 4e-4, step_tokens=16_384, run_tokens=3_000_000, held_out_rows=200)


class Point(NamedTuple):
    "A run so far. Padding is not counted as tokens, nor evaluation as time."

    steps: int
    tokens: int
    seconds: float
    waiting: float  # the seconds of those that went to getting batches
    loss: float  # on the held-out rows


Curves = dict[str, list[list[Point]]]  # for each pipeline, for each seed


def new_model(size: Size, seed: int, device: torch.device, packs: bool) -> EsmForMaskedLM:
    torch.manual_seed(seed)
    config = EsmConfig(
        vocab_size=33,
        pad_token_id=PAD,
        mask_token_id=32,
        position_embedding_type="rotary",
        token_dropout=True,
        hidden_size=size.width,
        intermediate_size=4 * size.width,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    model = EsmForMaskedLM(config).to(device)
    return sk.enable_packing(model) if packs else model


def pipelines(texts: list[str], size: Size, seed: int, gpu: bool) -> dict[str, Iterable[Batch]]:
    "Four ways to batch the same rows, tokenized beforehand, with about as many tokens a step."
    corpus = sk.Corpus.from_sequences(texts, sk.ProteinTokenizer.esm2())
    packed = sk.MLMLoader(corpus, max_tokens=size.step_tokens, pack=True, seed=seed, **OURS)
    # A padded batch seldom fills its budget, so take the one that gives as many steps.
    budgets = (int(size.step_tokens * share) for share in np.arange(1, 1.3, 0.02))
    budgeted = min(
        (sk.MLMLoader(corpus, max_tokens=budget, seed=seed, **OURS) for budget in budgets),
        key=lambda loader: abs(len(loader) - len(packed)),
    )

    tokenizer, batch_size = peer_tokenizers()[1], round(len(texts) / len(packed))
    encoded = tokenizer(
        texts, truncation=True, max_length=MAX_LENGTH, return_special_tokens_mask=True
    )
    rows = [{name: encoded[name][i] for name in encoded} for i in range(len(texts))]
    collate = DataCollatorForLanguageModeling(tokenizer, **STOCK)
    workers = {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if gpu else {}
    samplers = {
        RANDOM: RandomSampler(rows, generator=torch.Generator().manual_seed(seed)),
        GROUPED: LengthGroupedSampler(
            batch_size, rows, generator=torch.Generator().manual_seed(seed)
        ),
    }
    stock = {
        name: DataLoader(rows, batch_size, sampler=sampler, collate_fn=collate, **workers)
        for name, sampler in samplers.items()
    }
    return stock | {BUDGET: budgeted, PACKED: packed}


def held_out_loss(model: EsmForMaskedLM, batches: list[Batch]) -> float:
    with evaluating(model):
        total = 0.0
        for batch in batches:
            inputs = sk.packed_inputs(model, batch)
            labels = inputs.pop("labels").flatten()
            total += cross_entropy(model(**inputs).logits.flatten(0, 1), labels, reduction="sum")
    return float(total) / sum(int((batch["labels"] != -100).sum()) for batch in batches)


def train(
    name: str, model: EsmForMaskedLM, batches: Iterable[Batch], held_out: list[Batch], size: Size
) -> Iterator[Point]:
    "Train, and stop for an evaluation at equal intervals of tokens."
    device, gpu = model.device, model.device.type == "cuda"
    clock = time.perf_counter if gpu else time.process_time
    optimizer = torch.optim.AdamW(model.parameters(), size.learning_rate, (0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=WARM_UP_STEPS)
    stream, steps, tokens, seconds, waiting = chain.from_iterable(repeat(batches)), 0, 0, 0.0, 0.0
    for part in range(1, size.evaluations + 1):
        while tokens < size.run_tokens * part / size.evaluations:
            start = clock()
            batch = next(stream)
            waiting += clock() - start
            with torch.autocast(device.type, torch.bfloat16, enabled=gpu):
                if name in (RANDOM, GROUPED):
                    inputs = {key: t.to(device, non_blocking=gpu) for key, t in batch.items()}
                else:
                    inputs = sk.packed_inputs(model, batch)
                loss = model(**inputs).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            loss.item()  # waits for the GPU, so that its time is never booked as waiting for data
            seconds += clock() - start
            steps, tokens = steps + 1, tokens + int((batch["input_ids"] != PAD).sum())
        yield Point(steps, tokens, seconds, waiting, held_out_loss(model, held_out))


def measure(texts: list[str], size: Size, device: torch.device) -> Curves:
    "Each seed has its own rows and first weights, which all four pipelines share."
    texts = list(dict.fromkeys(texts))
    random.Random(0).shuffle(texts)
    count = min(size.held_out_rows, len(texts) // 5)
    valid = sk.Corpus.from_sequences(texts[:count], sk.ProteinTokenizer.esm2())
    held_out, texts = list(sk.MLMLoader(valid, max_tokens=MAX_LENGTH, **OURS)), texts[count:]
    curves: Curves = {name: [] for name in COLOURS}
    for seed in range(SEEDS):
        random.Random(seed).shuffle(texts)
        totals = np.cumsum([min(len(text) + 2, MAX_LENGTH) for text in texts])
        rows = texts[
            : np.searchsorted(totals, size.run_tokens) + 1
        ]  # one epoch, if there are enough
        runs = {}
        for name, batches in pipelines(rows, size, seed, device.type == "cuda").items():
            spare, model = (new_model(size, seed, device, name == PACKED) for _ in range(2))
            if seed == 0:  # one untimed step loads the kernels
                next(train(name, spare, batches, held_out[:1], size._replace(run_tokens=1)))
            runs[name] = train(name, model, batches, held_out, size)
            curves[name].append([])
        for _ in range(
            size.evaluations
        ):  # they take turns, so that a noisy machine slows all alike
            for name, run in runs.items():
                curves[name][-1].append(next(run))
    return curves


def common_loss(curves: Curves) -> float:
    "A little above the loss that the worst run reaches, where the curves still fall clearly."
    worst = max(min(point.loss for point in run) for runs in curves.values() for run in runs)
    return round(worst + 0.05, 2)


def reached(run: list[Point], loss: float) -> Point:
    "Where the run first comes down to `loss`, on a straight line between two evaluations."
    if run[0].loss <= loss:
        return run[0]
    before, after = next(pair for pair in pairwise(run) if pair[1].loss <= loss)
    share = (before.loss - loss) / (before.loss - after.loss)
    return Point(*(a + share * (b - a) for a, b in zip(before, after, strict=True)))


def results(curves: Curves) -> Iterator[Result]:
    "Time to the common loss and speed, each against the stock pipeline that does best at it."
    loss = common_loss(curves)
    goals = {name: [reached(run, loss) for run in runs] for name, runs in curves.items()}
    times = {name: [point.seconds for point in points] for name, points in goals.items()}
    peer = min(RANDOM, GROUPED, key=lambda name: mean(times[name]))
    for name, own in times.items():
        tokens = mean(point.tokens for point in goals[name])
        yield Result(
            f"Time to a held-out loss of {loss:.2f}: {name}",
            f"{mean(own):.1f} s ({min(own):.1f} to {max(own):.1f}), {tokens / 1000:,.0f} k tokens",
            "" if name == peer else compared(times[peer], own, peer),
        )
    ends = {name: [run[-1] for run in runs] for name, runs in curves.items()}
    costs = {name: [end.seconds / end.tokens for end in points] for name, points in ends.items()}
    peer = min(RANDOM, GROUPED, key=lambda name: mean(costs[name]))
    for name, points in ends.items():
        step = mean(end.tokens / end.steps for end in points)
        waiting = mean(end.waiting / end.seconds for end in points)
        yield Result(
            f"Training speed: {name}",
            f"{1 / mean(costs[name]) / 1000:.1f} k tokens/s, {step:,.0f} tokens a step, "
            f"{waiting:.1%} of the time on batches",
            "" if name == peer else compared(costs[peer], costs[name], peer),
        )


def compared(theirs: list[float], own: list[float], peer: str) -> str:
    "The ratio of the mean times, and its range over the seeds."
    ratios = np.divide(theirs, own)
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return f"{mean(theirs) / mean(own):.2f} x ({spread}) as fast as {peer}"


def draw(curves: Curves, clock: str, path: Path) -> None:
    "Each pipeline's mean over the seeds, and each seed as a thin line."
    figure = Figure((8.5, 3.8), layout="constrained")
    by_time, by_tokens = figure.subplots(1, 2, sharey=True)
    for name, runs in curves.items():
        losses = np.array([[point.loss for point in run] for run in runs])
        seconds = np.array([[point.seconds for point in run] for run in runs])
        tokens = np.array([[point.tokens / 1000 for point in run] for run in runs])
        for axis, x in [(by_time, seconds), (by_tokens, tokens)]:
            axis.plot(x.T, losses.T, color=COLOURS[name], linewidth=0.6, alpha=0.5)
            axis.plot(x.mean(0), losses.mean(0), color=COLOURS[name], linewidth=2, label=name)
    for axis in (by_time, by_tokens):
        axis.axhline(common_loss(curves), color="black", linestyle=":", label="the common loss")
        axis.set_xlim(left=0)
    by_time.set(xlabel=clock, ylabel="held-out loss")
    by_tokens.set(xlabel="thousand tokens, without padding")
    by_tokens.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=140)


def training_results(texts: list[str], device: torch.device) -> Iterator[Result]:
    "The table's lines. It also draws the curves."
    gpu = device.type == "cuda"
    curves = measure(texts, GPU if gpu else CPU, device)
    path = RESULTS / ("training-gpu.png" if gpu else "training.png")
    draw(curves, "seconds" if gpu else "CPU seconds", path)
    yield from results(curves)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    proteins = list(sk.read_sequences(sys.argv[1:] or sk.sample_path("proteins"))["sequence"])
    for result in training_results(proteins, torch.device("cuda")):
        print(*result, sep=" | ", flush=True)
