"""The two compatibility promises: a seed keeps its batches, and what users stored keeps opening.

`released/` was written by the release that introduced each format. Add to it; never rewrite it."""

import hashlib
import json
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from datasets import Dataset, load_from_disk
from helpers import plain, tiny_esm
from transformers import AutoTokenizer

import seqkit as sk

RELEASED = Path(__file__).with_name("released")
V1 = RELEASED / "v1"
PINS = json.loads((RELEASED / "batches.json").read_text())
ROWS = [  # ESM-2's ids
    {"input_ids": [0, 20, 15, 7, 4, 5, 6, 21, 22, 2], "id": "é1", "label": 0.5},
    {"input_ids": [0, 17, 5, 2], "id": "b", "label": None},
    {"input_ids": [0, 23, 5, 8, 8, 3, 18, 2], "id": "c", "label": 2.0},
]


@cache
def corpus_of(name):
    if name == "many":  # more rows than one pool of the shuffle holds
        texts = ["MKVLAGHWQR"[: 1 + i % 10] for i in range(40_000)]
        return sk.Corpus.from_sequences(texts, sk.ProteinTokenizer())
    if name == "genes":
        return sk.Corpus.build(sk.sample_path("cds"), sk.CodonTokenizer()).select(slice(100))
    if name == "chains":
        rows = sk.read_sequences(sk.sample_path("pairs"), column=["chain1", "chain2"])[:100]
        weights = [[i % 4 for i in range(len(text))] for text in rows["sequence"]]
        table = Dataset.from_dict({"sequence": rows["sequence"], "w": weights})
        return sk.Corpus.build(table, sk.FM4BioTokenizer())
    proteins = sk.Corpus.build(sk.sample_path("proteins"), sk.ProteinTokenizer.esm2())
    return proteins.with_clusters(sk.sample_path("clusters")).split(0.1, seed=3)[1]


def digest(pin):
    "Two epochs of the loader, or two calls of the collator, that a pin describes."
    corpus, options = corpus_of(pin["corpus"]), {"masking": sk.Masking(**pin.get("masking", {}))}
    if "collator" in pin:
        collator = sk.MLMCollator(corpus.tokenizer, seed=7, **options, **pin["collator"])
        batches = [collator(list(corpus)) for _ in range(2)]
    else:
        loader = sk.MLMLoader(corpus, seed=7, return_index=True, **options, **pin.get("loader", {}))
        batches = [*loader, *loader]
    return hashlib.sha256(json.dumps(plain(batches), sort_keys=True).encode()).hexdigest()[:16]


@pytest.mark.parametrize("pin", PINS, ids=lambda pin: pin["digest"])
def test_a_seed_keeps_its_batches(pin):
    assert digest(pin) == pin["digest"], pin


def test_a_version_1_corpus_opens_whole():
    corpus = sk.Corpus.open(V1 / "corpus")
    assert list(corpus) == list(load_from_disk(V1 / "corpus")) == ROWS
    assert corpus.tokenizer.get_vocab() == sk.ProteinTokenizer.esm2().get_vocab()
    assert (corpus.report.records, corpus.report.unknown_symbols) == (4, {"J": 1})


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("ProteinTokenizer", "MK|V", [3, 22, 17, 5, 9, 4]),
        ("FM4BioTokenizer", "MK|A", [17, 12, 34, 2, 34]),
        ("CodonTokenizer", "AUG GCC", [0, 19, 42, 1]),
    ],
)
def test_version_1_tokenizers_load(name, text, ids):
    for loader in (getattr(sk, name), AutoTokenizer):
        assert loader.from_pretrained(V1 / name)(text)["input_ids"] == ids


def test_a_version_1_loader_state_resumes():
    stored = json.loads((V1 / "loader.json").read_text())
    loader = sk.MLMLoader(sk.Corpus.open(V1 / "corpus"), max_length=8, batch_size=1, seed=5)
    loader.load_state_dict(stored["state"])
    assert plain(list(loader)) == stored["rest_of_the_epoch"]


def test_a_version_1_checkpoint_resumes(tmp_path):
    corpus = sk.Corpus.open(V1 / "corpus")
    stored = torch.load(shutil.copy(V1 / "checkpoint.pt", tmp_path), weights_only=True)
    model = tiny_esm(corpus.tokenizer, num_hidden_layers=1)
    options = {"valid": corpus, "model": model, "out": tmp_path, "resume": True, "progress": False}
    assert sk.train_mlm(corpus, steps=2, **options).losses == stored["losses"]
    assert plain(model.cpu().state_dict()) == plain(stored["model"])
    assert sk.train_mlm(corpus, steps=3, **options).losses[:-1] == stored["losses"]
