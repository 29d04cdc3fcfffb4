"""Training speed for each layout. `make bench-gpu` runs it alone, with a model of ESM-2 35M's
size in bfloat16; `make bench` runs it on the CPU with the smoke train's model."""

import random
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

import torch
from transformers import EsmConfig, EsmForMaskedLM

import seqkit as sk
from benchmarks.common import Batch, Result, peer_tokenizers, stock_collate


def train(batches: Iterable[Batch], device: torch.device) -> tuple[float, float]:
    "Real tokens a second, and the share of the time spent waiting for the next batch."
    on_gpu = device.type == "cuda"
    width, layers, heads, tokens = (480, 12, 20, 3_000_000) if on_gpu else (64, 2, 4, 200_000)
    sizes = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }
    dropout = {
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "token_dropout": True,
    }
    config = EsmConfig(
        vocab_size=33,
        pad_token_id=1,
        mask_token_id=32,
        position_embedding_type="rotary",
        **sizes,
        **dropout,
    )
    model = EsmForMaskedLM(config).to(device)
    optimizer, stream = torch.optim.AdamW(model.parameters(), 1e-4), iter(batches)
    for goal in (tokens // 10, tokens):  # the first round warms up
        real, waited, start = 0, 0.0, time.perf_counter()
        while real < goal:
            asked = time.perf_counter()
            batch = next(stream)
            waited += time.perf_counter() - asked
            real += int((batch["input_ids"] != 1).sum())
            if on_gpu:
                batch = {k: v.pin_memory() for k, v in batch.items() if torch.is_tensor(v)}
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                loss = model(**sk.packed_inputs(model, batch)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()  # waits for the GPU, so that its time is never booked as waiting for data
        taken = time.perf_counter() - start
    return real / taken, waited / taken


def training_results(texts: list[str], device: torch.device) -> Iterator[Result]:
    corpus = sk.Corpus.from_sequences(texts, sk.ProteinTokenizer.esm2())
    rows = 32 if device.type == "cuda" else 8
    layouts = {
        f"batch_size={rows}": {"batch_size": rows},
        f"max_tokens={rows * 1024}": {"max_tokens": rows * 1024},
        f"max_tokens={rows * 1024}, packed": {"max_tokens": rows * 1024, "pack": True},
    }
    streams = {
        name: chain.from_iterable(repeat(sk.MLMLoader(corpus, **layout)))
        for name, layout in layouts.items()
    }
    collate, draws = stock_collate(peer_tokenizers()[0]), random.Random(0)
    streams[f"stock transformers, {rows} rows"] = chain(
        collate(draws.sample(texts, rows)) for _ in repeat(None)
    )
    fixed = None
    for name, stream in streams.items():
        speed, waiting = train(stream, device)
        fixed = fixed or speed
        target = ("2 x", speed >= 2 * fixed) if name.startswith("max_tokens") else ()
        measured = f"{speed / 1000:.1f} k tokens/s, {waiting:.1%} waiting"
        yield Result(f"Training, {name}", measured, f"{speed / fixed:.2f} x fixed batches", *target)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    proteins = list(sk.read_sequences(sys.argv[1:] or sk.sample_path("proteins"))["sequence"])
    for result in training_results(proteins, torch.device("cuda")):
        print(*result[:3], sep=" | ", flush=True)
