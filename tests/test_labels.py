"Labels, weights and lower case from a table to a trained model, against rules written plainly."

import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset, load_from_disk
from helpers import TINY, plain, sequences, tiny_esm
from torch.nn import functional
from transformers import (
    AutoConfig,
    EsmConfig,
    EsmForSequenceClassification,
    EsmForTokenClassification,
    TrainingArguments,
)

import seqkit as sk
from seqkit.corpus import tracks, view_of
from seqkit.corpus.alignment import LETTERS
from seqkit.corpus.store import Store

AMPLIFY, ESM2, RESIDUES = sk.ProteinTokenizer(), sk.ProteinTokenizer.esm2(), "ACDEGKLV"
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
LAYOUTS = [
    {"batch_size": 5},
    {"max_length": 12, "max_tokens": 64, "pad_to_multiple_of": 8},
    {"max_length": 12, "crop": "windows", "overlap": 3, "pack": True},
    {"max_length": 12, "crop": "chains", "pack": True, "fixed_shapes": True},
]


def build(tokenizer=AMPLIFY, options=None, **columns):
    return sk.Corpus.build(Dataset.from_dict(columns), tokenizer, **options or {})


def labels_of(corpus, **options):
    return next(iter(sk.LabelLoader(corpus, shuffle=False, **options)))["labels"].tolist()


def messy_chain(rng):
    "A chain with gaps, lower case, spaces and a stop. Each letter's label is that letter."
    chars = rng.choice([*RESIDUES, *RESIDUES.lower(), "-", ".", " "], rng.integers(25))
    text = "A" + "".join(chars) + "*" * rng.integers(2)
    return text, text.upper().replace(" ", "")


def paired(count=30, seed=0, **options):
    rng = np.random.default_rng(seed)
    (a, first), (b, second) = (
        zip(*(messy_chain(rng) for _ in range(count)), strict=True) for _ in range(2)
    )
    both = [*map("".join, zip(first, second, strict=True))]
    shown = [[int(letter != "G") for letter in text] for text in both]
    columns = {"a": a, "b": b, "first": first, "second": second, "both": both, "shown": shown}
    return build(options={"column": ["a", "b"], **options}, **columns)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", ["both", ["first", "second"]])
def test_each_label_stays_on_its_residue(layout, names):
    mixture = sk.Mixture([paired().select(slice(3, None)), paired(seed=1)], [1, 2])
    loader = sk.LabelLoader(mixture, token_labels=names, label_mask="shown", **layout)
    assert loader.classes == sorted(set(RESIDUES) - {"G"})
    wanted = {AMPLIFY.convert_tokens_to_ids(c): n for n, c in enumerate(loader.classes)}
    for batch in loader:
        for ids, labels in sequences(batch, AMPLIFY.pad_token_id):
            assert labels == [wanted.get(token, -100) for token in ids]
            assert (ids[0], ids[-1]) == (3, 4)
        assert (batch["labels"][batch["input_ids"] == AMPLIFY.pad_token_id] == -100).all()


def test_ranks_and_resuming():
    corpus, options = paired(), {"token_labels": "both", "max_length": 12, "batch_size": 3}
    whole, first = plain(list(sk.LabelLoader(corpus, **options))), sk.LabelLoader(corpus, **options)
    list(zip(range(2), first, strict=False))
    for rank in range(2):
        loader = pickle.loads(
            pickle.dumps(sk.LabelLoader(corpus, rank=rank, world_size=2, **options))
        )
        loader.load_state_dict(first.state_dict())
        assert plain(list(loader)) == whole[2 + rank :: 2]
    for other in ({"label_mask": "shown"}, {"classes": [*RESIDUES[::-1]]}):
        with pytest.raises(ValueError, match=next(iter(other))):
            sk.LabelLoader(corpus, **options | other).load_state_dict(first.state_dict())


def test_labels_of_tags_codons_and_the_other_strand():
    tagged = build(sk.FM4BioTokenizer(), sequence=["<cdr3>a-r</cdr3>:WY"], y=["H-ECC"])
    assert labels_of(tagged, token_labels="y") == [[-100, 2, 1, -100, -100, 0, 0, -100]]
    genes = build(
        sk.CodonTokenizer(),
        sequence=["ATG---GCCA"],
        base=["aaa---bccd"],
        codon=["a-b"],
        real=[[1.0, 2, 3, 0, 0, 0, 4, 4, 7, 9]],
    )
    for name in ("base", "codon"):
        assert labels_of(genes, token_labels=name) == [[-100, 0, 1, -100]]
    assert labels_of(genes, token_labels="real", reverse_complement=1) == [[-100, 5, 2, -100]]


@pytest.mark.parametrize(
    ("cells", "options", "classes", "expected"),
    [
        (["10 2 2"], {}, [2, 10], [1, 0, 0]),
        ([[3, -100, None]], {}, [3], [0, -100, -100]),
        ([[True, True, True]], {}, [False, True], [1, 1, 1]),
        ([["coil", "helix", "coil"]], {}, ["coil", "helix"], [0, 1, 0]),
        (["0.5, nan, -2"], {}, None, [0.5, -100, -2]),
        ([[2.0, 1.0, 1.0]], {"classes": True}, [1.0, 2.0], [1, 0, 0]),
        (["012"], {"classes": False}, None, [0, 1, 2]),
        (["012"], {"classes": [2, 1, 0, 7]}, [2, 1, 0, 7], [2, 1, 0]),
    ],
)
def test_kinds_of_token_label(cells, options, classes, expected):
    corpus = build(sequence=["MKV"], y=cells)
    assert sk.LabelLoader(corpus, token_labels="y", **options).classes == classes
    assert labels_of(corpus, token_labels="y", **options) == [[-100, *expected, -100]]


def test_a_bad_row_stops_only_the_views_that_hold_it():
    corpus = build(id=list("abcd"), sequence=["MKV"] * 4, y=["HHE", "HHEEQ", None, "CC"])
    with pytest.raises(ValueError, match=r"record 'd' has 2 labels for 3 residues.*2 of 3 rows"):
        sk.LabelLoader(corpus.select([3, 0, 1]), token_labels="y")
    with pytest.warns(UserWarning, match="1 of 2 rows have no labels"):
        labels = labels_of(corpus.select([0, 2]), token_labels="y")
    assert labels == [[-100, 1, 1, 0, -100], [-100] * 5]


def test_sequence_labels_from_a_file(tmp_path):
    lines = [
        "sequence,place,count,kd,a,b",
        "MK,out,7,0.5,TRUE,0",
        "GA,,3,,FALSE,1",
        "W,in,7,-100,TRUE,1",
    ]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    corpus = sk.Corpus.build(tmp_path / "t.csv", ESM2)
    with pytest.warns(UserWarning, match="1 of 3 rows have no label"):
        assert labels_of(corpus, labels="place") == [1, -100, 0]
    assert labels_of(corpus.select([2]), labels="count") == [1]
    assert labels_of(corpus, labels="count", classes=False) == [7, 3, 7]
    assert labels_of(corpus, labels=["a", "b"]) == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(ValueError, match="record '1' has None in 'kd'"):
        labels_of(corpus, labels="kd")
    first, (count, kd) = labels_of(corpus.select([0, 2]), labels=["count", "kd"])
    assert first == [7, 0.5] and count == 7 and -100 < kd < -99.9999
    other = build(ESM2, sequence=["HH"], count=[5])
    mixed = sk.LabelLoader(sk.Mixture([corpus, other], [1, 1]), labels="count", return_index=True)
    (batch,) = mixed
    rows = zip(*plain([batch["source"], batch["index"], batch["labels"]]), strict=True)
    assert all(mixed.classes[n] == [corpus, other][s][i]["count"] for s, i, n in rows)
    with pytest.raises(ValueError, match="numbers as text"):
        labels_of(build(sequence=["MK", "GA", "W"], kd=["0.5", "1.5", "<0.1"]), labels="kd")


def test_a_stored_track_is_made_once_and_is_never_stale(tmp_path, monkeypatch):
    def stored(cell):
        return build(options={"path": tmp_path / "c"}, sequence=["M-K"], y=[cell])

    def read(corpus):
        return labels_of(corpus, token_labels="y", classes="EH")[0][1:-1]

    old = stored("H-E")
    assert load_from_disk(tmp_path / "c")[0] == old[0] and list(old[0]) == ["input_ids", "id", "y"]
    assert read(old) == [1, 0]
    with monkeypatch.context() as patch:
        patch.setattr(tracks, "split_cells", None)
        assert read(sk.Corpus.open(tmp_path / "c")) == [1, 0]
    assert read(stored("E-H")) == [0, 1] and read(old) == [1, 0]
    (file,) = (tmp_path / ".c.tracks").glob("*.arrow")
    os.truncate(shutil.copy(file, tmp_path / "cut"), 200)
    (tmp_path / "cut").replace(file)
    assert read(sk.Corpus.open(tmp_path / "c")) == [0, 1] and file.stat().st_size > 200
    shutil.rmtree(file.parent)
    file.parent.touch()  # nothing can be written there
    assert read(sk.Corpus.open(tmp_path / "c")) == [0, 1]


def test_a_store_without_the_notes_of_cleaning():
    store = view_of(build(sequence=["M-K"], kept=["12"], written=["102"])).store
    batches = pa.Table.from_batches(store.batches).drop_columns(LETTERS).to_batches()
    old = sk.Corpus(Store(batches, store.summary, store.origin, AMPLIFY))
    assert labels_of(old, token_labels="kept") == [[-100, 0, 1, -100]]
    with pytest.raises(ValueError, match="build it again"):
        labels_of(old, token_labels="written")


def test_weights_for_each_chain_and_their_hash():
    columns = {"a": ["M-K"], "b": ["GA"], "wa": ["001"], "wb": ["10"], "w": ["0110"]}
    corpus = build(options={"column": ["a", "b"]}, **columns)
    loaders = [
        sk.MLMLoader(corpus, masking=sk.Masking(1, position_weights=names))
        for names in (["wa", "wb"], "w")
    ]
    (one,), (other,) = plain([[*loader] for loader in loaders])
    assert one == other and np.flatnonzero(np.array(one["labels"]) != -100).tolist() == [2, 4]
    # What version 0.1.0 saved for these weights.
    assert loaders[0].state_dict()["settings"]["masking.position_weights"] == "61462617c358105b"


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_loss_weights_follow_crops_and_strands(layout):
    rng, codons = np.random.default_rng(0), sk.CodonTokenizer()
    texts = ["".join(rng.choice(list("aCGt"), 3 * rng.integers(1, 20))) for _ in range(20)]
    corpus = sk.Corpus.from_sequences(texts, codons, soft_masked=True)
    assert view_of(corpus).digest == view_of(sk.Corpus.from_sequences(texts, codons)).digest
    tokens = codons.convert_ids_to_tokens(range(len(codons)))
    weights = [1 - 0.3 * (t.count("A") + t.count("T")) * t.isalpha() for t in tokens]
    weights[codons.pad_token_id] = 0
    for batch in sk.MLMLoader(corpus, soft_masked_weight=0.1, reverse_complement=0.5, **layout):
        ids = batch["labels"].where(batch["labels"] != -100, batch["input_ids"])
        torch.testing.assert_close(batch["loss_weight"], torch.tensor(weights)[ids])
    with pytest.raises(ValueError, match="soft_masked=True"):
        sk.MLMLoader(sk.Corpus.from_sequences(texts, codons), soft_masked_weight=0.1)


@pytest.mark.parametrize(("k", "overlap"), [(1, False), (3, True), (6, False), (7, True)])
def test_tracks_of_tagged_windows(k, overlap):
    "A token's weight and its label are each the mean over the bases that it covers."
    text = "".join(np.random.default_rng(0).choice(list("ACGTacgt"), 71))
    bases, lower = sk.NucleotideTokenizer(k, overlap=overlap), [float(c.islower()) for c in text]
    options = {"window": 40, "prefix": "species", "soft_masked": True}
    corpus = build(bases, options, sequence=[text], species=["fly"], lower=[lower])
    (masked,) = sk.MLMLoader(corpus, soft_masked_weight=0, shuffle=False)
    labelled, lead = labels_of(corpus, token_labels="lower"), len(view_of(corpus).roles.head) + 1
    for row, weights, labels in zip(corpus, masked["loss_weight"].tolist(), labelled, strict=True):
        at, means = row["start"], []
        for token in filter(str.isalpha, corpus.tokenizer.convert_ids_to_tokens(row["input_ids"])):
            means.append(np.mean(lower[at : at + len(token)]))
            at += 1 if overlap else len(token)
        assert labels[: lead + len(means)] == pytest.approx([-100] * lead + means)
        assert weights[: lead + len(means)] == pytest.approx([1] * lead + [1 - m for m in means])


def one_update(out, model, loader):
    "The metrics before, and the weights after, one step of plain descent over the whole epoch."
    sgd = {"optim": "sgd", "learning_rate": 0.5, "max_grad_norm": 0, "num_train_epochs": 1}
    args = TrainingArguments(
        str(out), use_cpu=True, report_to="none", gradient_accumulation_steps=99, **sgd
    )
    trainer = sk.Trainer(model, args, train_dataset=loader, eval_dataset=loader)
    metrics = trainer.evaluate()
    trainer.train()
    trainer.save_model()
    return metrics, model.state_dict()


def descended(model, loss):
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    return model.state_dict()


def weighted(batch_size, **ranks):
    "A model, and a loader whose weights add up to less than 1."
    codons, genes = sk.CodonTokenizer(), ["atgGcc", "aaa", "cccgggttt", "gat"]
    corpus = sk.Corpus.from_sequences(genes, codons, soft_masked=True)
    options = {"soft_masked_weight": 0.01, "masking": sk.Masking(1), "batch_size": batch_size}
    return tiny_esm(codons, **NO_DROPOUT), sk.MLMLoader(corpus, **options, **ranks)


def assert_weighted_mean(metrics, trained):
    model, (batch,) = weighted(4, rank=0, world_size=1)
    logits = model(batch["input_ids"], batch["attention_mask"]).logits
    losses = functional.cross_entropy(logits.transpose(1, 2), batch["labels"], reduction="none")
    weights = batch["loss_weight"] * (batch["labels"] != -100)
    loss = (losses * weights).sum() / weights.sum()
    assert metrics["eval_loss"] == pytest.approx(loss.item(), abs=1e-5)
    torch.testing.assert_close(trained, descended(model, loss), atol=1e-4, rtol=1e-4)


def test_the_trainer_takes_the_weighted_mean(tmp_path):
    assert_weighted_mean(*one_update(tmp_path, *weighted(1)))


@pytest.mark.filterwarnings("ignore:.*have no label")
@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"labels": "place"}, ["in", "out"]),
        ({"labels": "kd"}, ["kd"]),
        ({"labels": ["kd", "a"]}, ["kd", "a"]),
        ({"labels": ["a", "b"]}, ["a", "b"]),
        ({"token_labels": "ss3"}, ["C", "E", "H"]),
    ],
)
def test_the_trainer_agrees_with_the_models_own_loss(tmp_path, options, names):
    columns = {"place": ["in", None, "out"], "kd": [0.5, -1, 2], "a": [1, 0, 1], "b": [0, 0, 1]}
    corpus = build(ESM2, sequence=["MKVL", "GA", "W"], ss3=["HHEC", "CC", "E"], **columns)
    per_token = "token_labels" in options

    def new_model():
        torch.manual_seed(0)
        sizes = {"vocab_size": 33, "pad_token_id": 1, "num_labels": len(names), **TINY}
        config = EsmConfig(position_embedding_type="rotary", **sizes, **NO_DROPOUT)
        return (EsmForTokenClassification if per_token else EsmForSequenceClassification)(config)

    loader = sk.LabelLoader(corpus, batch_size=1, max_length=7, pack=per_token, **options)
    metrics, trained = one_update(tmp_path, new_model(), loader)
    model, saved = new_model(), AutoConfig.from_pretrained(tmp_path)
    assert list(saved.id2label.values()) == names
    model.config.problem_type, (batch,) = saved.problem_type, sk.LabelLoader(corpus, **options)
    output, labels = model(**batch), batch["labels"]
    assert metrics["eval_loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    if loader.classes:
        choice = output.logits > 0 if labels.is_floating_point() else output.logits.argmax(-1)
        accuracy = (choice == labels)[labels != -100].float().mean().item()
        assert metrics["eval_accuracy"] == pytest.approx(accuracy)
    assert ("eval_accuracy" in metrics) == bool(loader.classes) and "eval_perplexity" not in metrics
    torch.testing.assert_close(trained, descended(model, output.loss), atol=1e-4, rtol=1e-4)
