"`embed` against lone forward passes, to a file, and on several ranks."

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, TINY, python, sharp, tiny_esm, torchrun

import seqkit as sk

ESM = sk.ProteinTokenizer.esm2()
TEXTS = ["MKVLAGHWQCDEFIPRSTYNMKVLA", "GA", "CASSJLXPG", "W", "CASSLAPGATNEKL", "GA"]


@pytest.fixture(scope="module")
def model():
    return sharp(tiny_esm(ESM, token_dropout=True))


@pytest.fixture(scope="module")
def corpus():
    return sk.Corpus.from_sequences(TEXTS, ESM)


@torch.no_grad()
def alone(model, text, layer=-1):
    output = model.eval()(torch.tensor([ESM(text)["input_ids"]]), output_hidden_states=True)
    return output.hidden_states[layer][0].numpy()


def close(got, expected):
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("layer", [-1, 0, 1, 2, -2])
def test_it_agrees_with_lone_passes(model, corpus, layer):
    rows = [alone(model, text, layer) for text in TEXTS]
    options = {"layer": layer, "max_length": 30, "max_tokens": 40}
    close(sk.embed(model, corpus, **options), [row[1:-1].mean(0) for row in rows])
    close(sk.embed(model, corpus, pool="cls", **options), [row[0] for row in rows])
    view = corpus.select([4, 0, 4])
    close(sk.embed(model, view, pool=None, **options), np.vstack([rows[4], rows[0], rows[4]]))


@pytest.mark.parametrize(
    "kind", ["EsmModel", "EsmForSequenceClassification", "BertForMaskedLM", "RobertaModel"]
)
def test_any_head_mode_and_side_of_padding(kind):
    kind, tokenizer = getattr(transformers, kind), sk.ProteinTokenizer.esm2(padding_side="left")
    config = kind.config_class(vocab_size=33, pad_token_id=1, hidden_dropout_prob=0.5, **TINY)
    model, corpus = sharp(kind(config)), sk.Corpus.from_sequences(TEXTS, tokenizer)
    rows = [alone(model, text) for text in TEXTS]
    close(sk.embed(model.train(), corpus, pool=None), np.vstack(rows))
    assert model.training
    halves = sk.embed(model.bfloat16(), corpus, pool="cls")
    assert halves.dtype == np.float32 and np.allclose(halves, [row[0] for row in rows], 0, 0.3)


@pytest.mark.parametrize(
    ("overlap", "windows"),
    [  # what each window reads of the 25 residues, and what it owns
        (0, [(0, 8, 0, 8), (8, 16, 8, 16), (16, 25, 16, 25)]),
        (3, [(0, 8, 0, 6), (5, 14, 6, 12), (11, 19, 12, 17), (16, 25, 17, 25)]),
    ],
)
def test_each_residue_of_a_long_row_counts_once(corpus, overlap, windows):
    model = sharp(tiny_esm(ESM, max_position_embeddings=14))  # rotary, so nothing would fail
    passes = [alone(model, TEXTS[0][start:stop]) for start, stop, _, _ in windows]
    own = [p[1 + a - at : 1 + b - at] for p, (at, _, a, b) in zip(passes, windows, strict=True)]
    options = {"overlap": overlap, "max_tokens": 24}
    tokens = sk.embed(model, corpus, pool=None, **options)
    close(tokens[:31], np.vstack([passes[0][0], *own, passes[-1][-1], alone(model, "GA")]))
    close(sk.embed(model, corpus, **options)[0], np.vstack(own).mean(0))
    first = np.average([p[0] for p in passes], 0, [*map(len, own)])
    close(sk.embed(model, corpus, pool="cls", **options)[0], first)


def test_separators_stay_out_of_the_mean(model):
    corpus = sk.Corpus.from_sequences(["MKV|GA"], ESM, separator="-")
    close(sk.embed(model, corpus)[0], alone(model, "MKV-GA")[[1, 2, 3, 5, 6]].mean(0))


def test_bad_options_are_named(model, corpus, tmp_path):
    for options, message in [
        ({"pool": "max"}, "pool must be"),
        ({"layer": 3}, "layers 0 to 2, not 3"),
        ({"layer": "last"}, "whole number"),
        ({"path": tmp_path}, "name a file"),
    ]:
        with pytest.raises(ValueError, match=message):
            sk.embed(model, corpus, **options)
    with pytest.raises(ValueError, match="expected a Corpus"):
        sk.embed(model, TEXTS)


@pytest.mark.parametrize("pool", ["mean", None])
def test_a_file_holds_the_same(model, corpus, pool, tmp_path):
    options, path = {"pool": pool, "max_length": 12, "max_tokens": 24}, tmp_path / "new/v.npy"
    mapped = sk.embed(model, corpus, path=path, **options)
    assert isinstance(mapped, np.memmap)
    assert np.array_equal(np.load(path), sk.embed(model, corpus, **options))


def test_a_files_result_is_not_held_in_memory(tmp_path):
    model = tiny_esm(ESM, hidden_size=128, num_hidden_layers=1)
    corpus = sk.Corpus.from_sequences([TEXTS[0]] * 1000, ESM)
    sk.embed(model, corpus.select([0]))  # loads the kernels
    tracemalloc.start()
    vectors = sk.embed(model, corpus, pool=None, path=tmp_path / "v.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 4


def test_a_killed_write_leaves_the_old_file(model, corpus, tmp_path):
    path = tmp_path / "v.npy"
    old = np.array(sk.embed(model, corpus, path=path))
    killed = subprocess.run([sys.executable, ROOT / "tests/scoring_ranks.py", "kill", path])
    assert killed.returncode == -signal.SIGKILL and np.array_equal(np.load(path), old)
    assert sk.embed(model, corpus, pool=None, path=path).shape == (corpus.lengths.sum(), 16)
    assert [file.name for file in tmp_path.glob("*.npy")] == ["v.npy"]


def test_ranks_share_the_work_and_each_gets_all(tmp_path):
    printed = python(*torchrun(2), ROOT / "tests/scoring_ranks.py", "ranks", tmp_path)
    assert printed.count("all agree") == 2


@pytest.mark.parametrize("preset", ["nucleotide_transformer", "dnabert"])
def test_kmers_with_one_end_token_or_two(preset):
    tokenizer = getattr(sk.NucleotideTokenizer, preset)()
    model, texts = sharp(tiny_esm(tokenizer)), ["ACGTACGGATCCTAAAGCTTGC", "ACGTACG"]
    corpus = sk.Corpus.from_sequences(texts, tokenizer)
    with torch.no_grad():
        rows = [model.esm.eval()(torch.tensor([row["input_ids"]]))[0][0] for row in corpus]
    inner = slice(1, -1 if preset == "dnabert" else None)
    close(sk.embed(model, corpus), [row[inner].mean(0).numpy() for row in rows])
    assert len(sk.embed(model, corpus, pool=None, max_length=5)) == corpus.lengths.sum()


def test_a_tag_has_a_vector_but_stays_out_of_the_mean(tmp_path):
    (tmp_path / "in.csv").write_text(f"sequence,species\n{TEXTS[0]},human\n")
    corpus = sk.Corpus.build(tmp_path / "in.csv", sk.ProteinTokenizer.esm2(), prefix="species")
    # Without positions, a vector of layer 0 depends on its token alone.
    model, options = sharp(tiny_esm(corpus.tokenizer)), {"layer": 0, "max_length": 10, "overlap": 2}
    table = model.get_input_embeddings().weight.detach().numpy()[corpus[0]["input_ids"]]
    close(sk.embed(model, corpus, pool=None, **options), table)
    close(sk.embed(model, corpus, **options)[0], table[2:-1].mean(0))
