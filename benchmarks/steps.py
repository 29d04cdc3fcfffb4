"What limits packing: the attention in a training step, and the padding that is left to save."

import random
from collections.abc import Iterator

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

import seqkit as sk
from benchmarks.common import Batch, Result
from benchmarks.training import CPU, PACKED, PAD, new_model, pipelines

ROWS, ROUNDS = 200, 5


def profiled(batches: list[Batch], packs: bool) -> tuple[float, float]:
    "The seconds that PyTorch spends on attention, and on all else, forward and backward."
    model = new_model(CPU, 0, torch.device("cpu"), packs)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for batch in batches:
            model(**(sk.packed_inputs(model, batch) if packs else batch)).loss.backward()
    times = {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
    attention = sum(time for key, time in times.items() if "scaled_dot_product" in key)
    return attention, sum(times.values()) - attention


def step_results(texts: list[str]) -> Iterator[Result]:
    "The same rows in each of the training benchmark's ways, which take turns."
    texts = random.Random(0).sample(texts, min(ROWS, len(texts)))
    ways = {name: list(loader) for name, loader in pipelines(texts, CPU, 0, gpu=False).items()}
    rounds = [[profiled(ways[name], name == PACKED) for name in ways] for _ in range(ROUNDS)]
    for name, (attention, rest) in zip(ways, np.median(rounds, 0), strict=True):
        padding = torch.cat([batch["input_ids"].ravel() == PAD for batch in ways[name]])
        yield Result(
            name,
            f"attention {attention:.1f} s, all else {rest:.1f} s",
            f"{padding.float().mean():.0%} of the positions are padding",
        )
