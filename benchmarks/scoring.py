"Score variants and embed proteins with ESM-2 8M, beside the loops that one would write."

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import seqkit as sk
from benchmarks.common import Result, seconds
from seqkit.tokenizers.roles import RESIDUES

MODEL, POSITIONS, PROTEINS, ROUNDS = "facebook/esm2_t6_8M_UR50D", 40, 20, 2


@torch.no_grad()
def plain_scores(model: Any, tokenizer: Any, sequence: str, variants: list[str]) -> np.ndarray:
    "One forward pass for each position."
    ids, vocab = torch.tensor([tokenizer(sequence)["input_ids"]]), tokenizer.get_vocab()
    tables = {}
    for place in {int(variant[1:-1]) for variant in variants}:
        shown = ids.index_fill(1, torch.tensor(place), tokenizer.mask_token_id)
        tables[place] = model(shown).logits[0, place].log_softmax(0).tolist()
    rows = [tables[int(variant[1:-1])] for variant in variants]
    return np.array([r[vocab[v[-1]]] - r[vocab[v[0]]] for r, v in zip(rows, variants, strict=True)])


@torch.no_grad()
def stock_vectors(model: Any, tokenizer: Any, texts: list[str], batch_size: int) -> np.ndarray:
    "The residues' means, from batches that are sorted by length."
    order = np.argsort([len(text) for text in texts])
    vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
    for start in range(0, len(texts), batch_size):
        rows = order[start : start + batch_size]
        batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        for row, states in zip(rows, model.esm(**batch).last_hidden_state, strict=True):
            vectors[row] = states[1 : len(texts[row]) + 1].mean(0).numpy()
    return vectors


def compared(what: str, jobs: dict[str, Any], count: int, unit: str) -> Iterator[Result]:
    "A line for each job. The first is seqkit's, and is held to the others' results."
    got: dict[str, np.ndarray] = {}
    keeping = {name: lambda name=name: got.update({name: jobs[name]()}) for name in jobs}
    times, (ours, *peers) = seconds(keeping, ROUNDS), jobs
    best = min(peers, key=times.__getitem__)
    gap = max(np.abs(got[ours] - got[peer]).max() for peer in peers)
    agreement = f"results within {gap:.0e}" if gap else "equal results"
    verdict = f"{times[best] / times[ours]:.2f} x as fast as {best}; {agreement}"
    for name in jobs:
        speed = f"{count / times[name]:,.0f} {unit}/s"
        yield Result(f"{what}: {name}", speed, verdict * (name == ours))


def scoring_results(texts: list[str]) -> Iterator[Result]:
    model = AutoModelForMaskedLM.from_pretrained(MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    (tem1,) = sk.read_sequences(sk.sample_path("tem1"))["sequence"]
    for sequence in (tem1, tem1[:POSITIONS]):
        changed = enumerate(sequence[:POSITIONS], 1)
        variants = [f"{old}{i}{new}" for i, old in changed for new in RESIDUES if new != old]
        jobs = {
            name: partial(job, model, tokenizer, sequence, variants)
            for name, job in [("`score_variants`", sk.score_variants), ("a loop", plain_scores)]
        }
        yield from compared(f"Scoring, {len(sequence)} residues", jobs, len(variants), "variants")

    texts = [text for text in texts if len(text) <= 1022]
    texts = random.Random(0).sample(texts, min(PROTEINS, len(texts)))
    jobs = {
        "`embed`": lambda: sk.embed(model, sk.Corpus.from_sequences(texts, tokenizer)),
        "sorted batches of 8": partial(stock_vectors, model, tokenizer, texts, 8),
        "one protein at a time": partial(stock_vectors, model, tokenizer, texts, 1),
    }
    yield from compared("Embedding", jobs, sum(map(len, texts)), "residues")
