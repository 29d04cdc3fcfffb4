"Mixtures and schedules: shares, turns and clocks. Layouts, ranks and resuming are in test_loader."

import json
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from datasets import Dataset
from helpers import plain, sequences, tiny_esm
from transformers import TrainingArguments

import seqkit as sk
from seqkit.__main__ import _main

tokenizer = sk.ProteinTokenizer.esm2()


@pytest.fixture(scope="module")
def loops():
    return sk.Corpus.build(sk.sample_path("pairs"), tokenizer, column="chain1")


def column(batches, name):
    return torch.cat([batch[name] for batch in batches]).numpy()


@pytest.mark.parametrize(
    "options", [{"max_length": 100}, {"max_length": 99, "crop": "windows"}, {"sample": "clusters"}]
)
def test_weights_are_shares_of_the_tokens_after_cropping(proteins, loops, options):
    clustered = proteins.with_clusters(sk.sample_path("clusters"))
    mixture = sk.Mixture([clustered, loops], [7, 3], rows=120_000)
    batches = list(sk.MLMLoader(mixture, max_tokens=2**16, return_index=True, **options))
    lengths = torch.cat([batch["attention_mask"].sum(1) for batch in batches]).numpy()
    assert lengths[column(batches, "source") == 1].sum() / lengths.sum() == pytest.approx(0.3, 0.02)


def test_shares_of_rows_hold_within_each_batch(proteins, loops):
    mixture = sk.Mixture([proteins, loops, proteins.select([5])], [0.5, 0.25, 0.25], by="rows")
    loader = sk.MLMLoader(mixture, batch_size=16, return_index=True)
    batches = list(loader)
    assert len(mixture) == len(column(batches, "index")) == 4000 + 5560 + 1
    assert {tuple(batch["source"].bincount().tolist()) for batch in batches[:-1]} == {(8, 4, 4)}
    assert "source 1: " in repr(mixture) and "25.0% of rows; 0.43 times through" in repr(mixture)
    assert "25.0% of rows; 0.43 times through its 5,560 rows" in repr(sk.mask_stats(loader))


def test_sources_go_round_in_new_orders_and_carry_on_across_epochs(proteins):
    small, large = proteins.select(slice(30)), proteins.select(slice(100, 600))
    mixture = sk.Mixture([small, large, small], [1, 1, 0], by="rows", rows=200)
    loader = sk.MLMLoader(mixture, return_index=True, return_token_index=True, max_length=200)
    batches = [batch for _ in range(6) for batch in loader]
    index, source = column(batches, "index"), column(batches, "source")
    laps = index[source == 0].reshape(20, 30)
    assert (np.sort(laps) == np.arange(30)).all() and len({*map(tuple, laps)}) == 20
    assert sorted(index[source == 1][:500]) == list(range(500)) and source.max() == 1

    found = [pair for batch in batches for pair in sequences(batch, 1)]
    places = [row[row >= 0] for batch in batches for row in batch["token_index"]]
    for (ids, labels), where, row, number in zip(found, places, index, source, strict=True):
        true = np.array(mixture.corpora[number][int(row)]["input_ids"])[where]
        assert (np.where(np.array(labels) < 0, ids, labels) == true).all()
    assert len({str(pair) for pair in found}) > 0.99 * len(found)  # new crops and masks


def test_each_source_brings_its_own_weights():
    def source(text, weights):
        return sk.Corpus.build(Dataset.from_dict({"sequence": text, "w": weights}), tokenizer)

    first = source(["MKV", "GAW", "HHH"], ["100", "010", "111"]).select([1, 0])
    mixture = sk.Mixture([first, source(["CCY"], ["001"])], [1, 1])
    (batch,) = sk.MLMLoader(mixture, masking=sk.Masking(position_weights="w"))
    assert set(tokenizer.convert_ids_to_tokens(batch["labels"].max(1).values)) == {*"MAY"}


def test_the_state_is_small_and_knows_its_mixture(proteins, loops):
    def loader(weights=(1, 1), corpora=(proteins, loops), rate=0.15, **options):
        return sk.MLMLoader(sk.Mixture(corpora, weights, **options), masking=sk.Masking(rate))

    state = json.loads(json.dumps(loader().state_dict()))
    loader(weights=(0.5, 0.5)).load_state_dict(state)
    for other in (
        loader(weights=(1, 2)),
        loader(by="rows"),
        loader(rows=99),
        loader(corpora=(loops, proteins)),
        loader(rate=sk.Schedule({0: 0.15})),
        sk.MLMLoader(proteins),
    ):
        with pytest.raises(ValueError, match="another loader"):
            other.load_state_dict(state)
    copy = pickle.loads(pickle.dumps(loader(rows=50)))
    assert len(json.dumps(state)) < 1000 and plain(list(copy)) == plain(list(loader(rows=50)))


def test_a_place_in_an_endless_epoch_costs_one_pool(proteins, loops):
    loader = sk.MLMLoader(sk.Mixture([proteins, loops], [1, 1], rows=10**15), max_tokens=4096)
    next(iter(loader))  # compile first
    tracemalloc.start()
    try:
        loader.load_state_dict(loader.state_dict() | {"epoch": 7, "pool": 10**10, "example": 99})
        assert next(iter(loader)) and tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_schedule_gives_each_row_the_rate_of_its_place(proteins):
    masking, rates = sk.Masking(sk.Schedule({0.5: 0.30, 2: 0.15})), []
    loader = sk.MLMLoader(proteins, masking=masking, return_rate=True, return_index=True)
    packed = sk.MLMLoader(proteins, masking=masking, return_rate=True, return_index=True, pack=True)
    for _ in range(3):
        runs = list(loader), list(packed)
        rates.append(column(runs[0], "mask_rate"))
        by_row = [column(run, "mask_rate")[column(run, "index").argsort()] for run in runs]
        expected = sum(((b["attention_mask"].sum(1) - 2) * b["mask_rate"]).sum() for b in runs[0])
        share = sum((batch["labels"] >= 0).sum() for batch in runs[0]) / expected
        assert (by_row[0] == by_row[1]).all() and abs(share - 1) < 0.01
    assert np.allclose(
        np.concatenate(rates), np.interp(np.arange(12_000) / 4000, [0.5, 2], [0.3, 0.15])
    )


def test_a_flat_schedule_is_the_plain_rate_and_a_collator_refuses_one(proteins):
    flat = sk.Masking(sk.Schedule({1: 0.15}))
    batches = [next(iter(sk.MLMLoader(proteins, masking=m))) for m in (flat, sk.Masking())]
    assert plain(batches[0]) == plain(batches[1])
    with pytest.raises(ValueError, match="needs MLMLoader"):
        sk.MLMCollator(tokenizer, masking=flat)


@pytest.mark.parametrize("pack", [False, True])
def test_the_trainer_measures_each_source_in_full(proteins, loops, tmp_path, pack):
    parts, model = [proteins.select(slice(9)), loops.select(slice(40))], tiny_esm(tokenizer)
    options = {"max_length": 64, "max_tokens": 256, "pack": pack, "seed": 3}
    mixed = sk.MLMLoader(sk.Mixture(parts, [1, 0]), **options)
    args = TrainingArguments(tmp_path, max_steps=2, use_cpu=True, save_strategy="no")
    trainer = sk.Trainer(model, args, train_dataset=mixed, eval_dataset=mixed)
    trainer.train()
    found = trainer.evaluate()
    alone = [trainer.evaluate(sk.MLMLoader(part, **options))["eval_loss"] for part in parts]
    assert [found[f"eval_source_{n}_loss"] for n in (0, 1)] == pytest.approx(alone, abs=1e-6)
    assert found["eval_loss"] == pytest.approx(alone[0]) != alone[1]


def test_the_command_line_takes_weights(proteins, loops, tmp_path, capsys):
    stores = [str(tmp_path / name) for name in ("a", "b")]
    for corpus, store in zip((proteins, loops), stores, strict=True):
        (tmp_path / "rows.txt").write_text(
            "\n".join(
                corpus.tokenizer.batch_decode(
                    corpus.select(slice(40)).column("input_ids"), skip_special_tokens=True
                )
            ).replace(" ", "")
        )
        sk.Corpus.build(tmp_path / "rows.txt", tokenizer, path=store)
    tiny_esm(tokenizer).config.save_pretrained(tmp_path / "tiny")
    mixed, out = (
        [*stores, "--weights", "3", "1", "--max-length", "32"],
        ["--out", str(tmp_path / "run")],
    )
    assert _main(["stats", *mixed, "--by", "rows"]) == 0
    assert "25.0% of rows; 0.5 times through its 40 rows" in capsys.readouterr().out
    assert (
        _main(["pretrain", *mixed, "--model", str(tmp_path / "tiny"), *out, "--max-steps", "1"])
        == 0
    )
    assert ", source 1 " in capsys.readouterr().out
    assert _main(["train", *mixed, "--steps", "1", "--out", str(tmp_path / "smoke")]) == 0
    assert _main(["stats", *stores, "--weights", "1"]) == 1
    assert "each of the 2 sources" in capsys.readouterr().err
