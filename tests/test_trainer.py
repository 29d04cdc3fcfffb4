"seqkit.Trainer and `pretrain`, against plain loops. CI also runs this on the oldest transformers."

import json
import math
import os
import shutil
import stat
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, TINY, plain, python, sequences, tiny_esm, torchrun
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainingArguments,
)

import seqkit as sk
from seqkit.__main__ import _main

CPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SGD = {
    "optim": "sgd",
    "learning_rate": 0.5,
    "max_grad_norm": 0,
    "num_train_epochs": 3,
    "gradient_accumulation_steps": 2,
    "logging_steps": 1,
}


def texts(count=14):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(list("ACDEGKLV"), rng.integers(2, 60))) for _ in range(count)]


@cache
def corpus():
    rows = sk.Corpus.from_sequences(texts(), sk.ProteinTokenizer.esm2())
    return rows.with_clusters(np.arange(len(rows)) // 2)


def loader_of(rows, **options):
    "Its epochs differ in length."
    layout = {"max_length": 24, "max_tokens": 48, "crop": "windows", "pack": True}
    return sk.MLMLoader(rows, **{"sample": "clusters", "seed": 2} | layout | options)


def new_model(**options):
    return tiny_esm(corpus().tokenizer, num_hidden_layers=1, **NO_DROPOUT | options)


def trainer_for(out, loader, model=None, extras=None, **arguments):
    args = TrainingArguments(str(out), use_cpu=True, report_to="none", **arguments)
    return sk.Trainer(model or new_model(), args, train_dataset=loader, **extras or {})


def alone(model, batches, smoothing=0.0):
    "Each target's loss, whether it is predicted, and whether it shows the mask, row by row."
    found = []
    for ids, labels in (map(torch.tensor, row) for b in batches for row in sequences(b, 1)):
        logits, target = model(ids[None]).logits[0], labels != -100
        loss = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        found.append(torch.stack([loss, logits.argmax(1) == labels, ids == 32])[:, target])
    return torch.cat(found, 1)


def plain_loop(loaders, epochs=3, steps=None, smoothing=0.0):
    "What SGD's arguments ask for, with one loader for each rank: the model, and each step's log."
    model, updates = new_model(), []
    for epoch in range(math.ceil(epochs)):
        turns = list(zip(*loaders, strict=True))
        starts = range(0, len(turns), 2)
        for start in starts[: math.ceil(min(1, epochs - epoch) * len(starts))]:
            batches = [batch for turn in turns[start : start + 2] for batch in turn]
            updates.append((batches, epoch + min(1, (start + 2) / len(turns))))
    log, updates = [], updates[:steps]
    for step, (batches, epoch) in enumerate(updates):
        losses, rate = alone(model, batches, smoothing)[0], 0.5 * (1 - step / len(updates))
        loss = losses.sum() / max(len(losses), 1)
        loss.backward()
        torch.optim.SGD(model.parameters(), rate).step()
        model.zero_grad()
        log.append({"loss": loss.item(), "learning_rate": rate, "epoch": epoch})
    return model, log


def assert_same_run(weights, history, expected):
    model, log = expected
    torch.testing.assert_close(weights, model.state_dict(), atol=1e-4, rtol=1e-4)
    lines = [line for line in history if "loss" in line]
    assert len(lines) == len(log)
    for line, wanted in zip(lines, log, strict=True):
        assert {name: line[name] for name in wanted} == pytest.approx(wanted, abs=2e-4)


@pytest.mark.parametrize(
    ("layout", "arguments", "expected"),
    [
        ({}, {}, {}),
        ({"pack": False}, {"num_train_epochs": 1.5}, {"epochs": 1.5}),
        ({}, {"max_steps": 11, "label_smoothing_factor": 0.2}, {"steps": 11, "smoothing": 0.2}),
    ],
)
def test_it_makes_the_updates_of_a_plain_loop(tmp_path, layout, arguments, expected):
    trainer = trainer_for(tmp_path, loader_of(corpus(), **layout), **SGD | arguments)
    trainer.train()
    reference = plain_loop([loader_of(corpus(), **layout)], **expected)
    assert_same_run(trainer.model.state_dict(), trainer.state.log_history, reference)
    assert trainer.state.num_train_epochs == math.ceil(reference[1][-1]["epoch"])
    assert (trainer.model.config._attn_implementation in ("sdpa", "eager")) == bool(layout)


def test_callbacks_see_the_true_epochs(tmp_path):
    class Ends(TrainerCallback):
        def on_epoch_end(self, args, state, control, **_):
            ends.append((state.epoch, state.global_step))

    ends, loader = [], loader_of(corpus())
    lengths = [len(list(loader)) for _ in range(4)]
    assert len(set(lengths)) > 1
    trainer_for(tmp_path, loader, extras={"callbacks": [Ends()]}, num_train_epochs=4).train()
    assert ends == list(enumerate(np.cumsum(lengths), 1))


def test_an_update_without_targets_gives_no_nan(tmp_path):
    rows = sk.Corpus.from_sequences(["XXX"] * 4 + ["MKVLAG"] * 3, corpus().tokenizer)
    options = {"batch_size": 1, "shuffle": False, "masking": sk.Masking(token_weights={"X": 0})}
    trainer = trainer_for(tmp_path, sk.MLMLoader(rows, **options), **SGD)
    trainer.train()
    reference = plain_loop([sk.MLMLoader(rows, **options)])
    assert reference[1][0]["loss"] == 0
    assert_same_run(trainer.model.state_dict(), trainer.state.log_history, reference)


def test_precision_and_a_loss_function_are_used(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # transformers 4 leaves its choice here

    def own_loss(outputs, labels, num_items_in_batch):
        logits = outputs.logits.flatten(0, 1)
        return 2 * cross_entropy(logits, labels.flatten(), reduction="sum") / num_items_in_batch

    extras, kinds = {"compute_loss_func": own_loss}, set()
    trainer = trainer_for(
        tmp_path, loader_of(corpus()), None, extras, max_steps=1, bf16=True, **SGD
    )
    trainer.model.lm_head.dense.register_forward_hook(lambda _, __, out: kinds.add(out.dtype))
    _, (first,) = plain_loop([loader_of(corpus())], steps=1)
    assert trainer.train().training_loss == pytest.approx(2 * first["loss"], rel=0.01)
    assert kinds == {torch.bfloat16} and trainer.model.dtype == torch.float32


def held_out():
    "One row, fewer than the ranks; batches that two ranks cannot share evenly; packed windows."
    return {
        "one": sk.MLMLoader(corpus().select([0]), max_tokens=1024, world_size=1),
        "odd": sk.MLMLoader(corpus().select(slice(5)), batch_size=2, max_length=24),
        "packed": loader_of(corpus(), sample="rows", masking=sk.Masking(0.5)),
    }


def biased_model():
    model = new_model(hidden_dropout_prob=0.5)
    model.lm_head.bias.data[corpus().tokenizer.convert_tokens_to_ids("L")] = 0.2
    return model


def evaluations(out):
    def targets(prediction):
        return {"targets": int((prediction.label_ids != -100).sum())}

    extras = {"eval_dataset": held_out(), "compute_metrics": targets}
    trainer = trainer_for(out, None, biased_model(), extras, include_for_metrics=["inputs", "loss"])
    return [trainer.evaluate(), trainer.evaluate()]


def assert_evaluations(found):
    for name, loader in held_out().items():
        with torch.no_grad():
            loss, right, masked = alone(biased_model().eval(), loader)
        expected = {"loss": loss.mean(), "perplexity": loss.mean().exp(), "targets": len(loss)}
        expected |= {"accuracy": right.mean(), "masked_accuracy": right[masked == 1].mean()}
        for metrics in found:
            ours = {key: metrics[f"eval_{name}_{key}"] for key in expected}
            assert ours == pytest.approx(plain(expected), rel=1e-5), name
    assert 0 < expected["accuracy"] != expected["masked_accuracy"]


def test_evaluation_is_the_mean_over_the_same_targets_each_time(tmp_path):
    assert_evaluations(evaluations(tmp_path))


def test_metrics_by_batch_and_predictions(tmp_path):
    def last(prediction, compute_result):
        calls.append(compute_result)
        return {"calls": len(calls)}

    calls, loader = [], held_out()["odd"]
    trainer = trainer_for(tmp_path, None, None, {"compute_metrics": last}, batch_eval_metrics=True)
    assert trainer.evaluate(loader)["eval_calls"] == 3 and calls == [False, False, True]
    assert trainer_for(tmp_path, None).predict(loader).predictions.shape == (5, 24, 33)


def with_dropout(out, loader=None, **arguments):
    model = new_model(hidden_dropout_prob=0.1, token_dropout=True)
    usual = {"learning_rate": 0.01, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    extras = {"eval_dataset": held_out()["odd"]}
    return trainer_for(out, loader or loader_of(corpus()), model, extras, **usual | arguments)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    "A run with a checkpoint after every step."
    trainer = with_dropout(tmp_path_factory.mktemp("run"), save_steps=1)
    trainer.train()
    return trainer


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.args.output_dir, tmp_path / "run")


def test_every_checkpoint_resumes_to_the_same_weights(finished, run, tmp_path):
    for step in range(1, finished.state.global_step + 1):
        trainer = with_dropout(tmp_path, save_strategy="no")
        assert trainer.train(run / f"checkpoint-{step}").global_step == finished.state.global_step
        assert plain(trainer.model.state_dict()) == plain(finished.model.state_dict()), step
        assert trainer.state.epoch == 2


@pytest.mark.skipif(transformers.__version__ < "5", reason="transformers 5 wrote its optimizer")
def test_a_version_1_checkpoint_resumes(finished, tmp_path):
    stored = ROOT / "tests/released/trainer-v1/checkpoint-4"
    trainer = with_dropout(tmp_path, max_steps=4)
    trainer.train(stored)
    saved = AutoModelForMaskedLM.from_pretrained(stored)
    assert plain(trainer.model.state_dict()) == plain(saved.state_dict())
    assert trainer.train_dataset.state_dict()["example"] > 0 and trainer.train_dataset.epoch == 1
    assert with_dropout(tmp_path).train(stored).global_step == finished.state.global_step


def test_a_checkpoint_that_was_cut_short_is_passed_over(finished, run):
    last = finished.state.global_step
    (run / f"checkpoint-{last}/trainer_state.json").unlink()
    (run / f"checkpoint-{last}/model.safetensors").write_bytes(b"")
    (run / f"checkpoint-{last - 1}/trainer_state.json").write_text('{"best')
    trainer = with_dropout(run, save_strategy="no")
    trainer.train(True)
    assert plain(trainer.model.state_dict()) == plain(finished.model.state_dict())


def test_a_wrong_resume_is_named(run):
    for changes, message in [
        ({"learning_rate": 0.02}, "learning_rate=0.01, not 0.02"),
        ({"max_steps": 3}, "more than this run"),
        ({"num_train_epochs": 1}, "more than this run"),
        ({"loader": loader_of(corpus(), seed=1)}, "seed"),
    ]:
        with pytest.raises(ValueError, match=message):
            with_dropout(run, **changes).train(True)
    for step, name in enumerate(["model.safetensors", "optimizer.pt", "rng_state.pth"], 1):
        with (run / f"checkpoint-{step}/{name}").open("r+b") as file:
            file.seek(9000)
            file.write(bytes(4096))
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            with_dropout(run).train(run / f"checkpoint-{step}")
    (run / "checkpoint-4/seqkit_state.json").unlink()
    with pytest.raises(ValueError, match="ignore_data_skip"):
        with_dropout(run).train(run / "checkpoint-4")
    other = loader_of(corpus(), seed=1)
    trainer = with_dropout(run, other, ignore_data_skip=True, max_steps=5)
    trainer.train(run / "checkpoint-4")
    assert trainer.state.epoch == 1 + 2 / len(other)


def test_a_new_run_cannot_resume_an_earlier_one(finished, run):
    with pytest.warns(UserWarning, match="is kept in"):
        with_dropout(run, max_steps=1, save_strategy="no").train()
    with pytest.raises(ValueError, match="no whole checkpoint"):
        with_dropout(run).train(True)
    assert len(list(run.glob("earlier-1/checkpoint-*"))) == finished.state.global_step


def test_the_best_model_is_loaded_whole(tmp_path):
    worst = {"metric_for_best_model": "loss", "greater_is_better": True}
    epochs = {"eval_strategy": "epoch", "save_strategy": "epoch"}
    trainer = with_dropout(tmp_path, load_best_model_at_end=True, **worst, **epochs)
    trainer.train()
    assert trainer.state.best_global_step < trainer.state.global_step
    assert trainer.evaluate()["eval_loss"] == trainer.state.best_metric


def test_16_bit_weights_train_in_float32_and_files_have_one_mode(tmp_path):
    trainer = trainer_for(tmp_path, loader_of(corpus()), new_model().half(), max_steps=2)
    with pytest.warns(UserWarning, match="saved as float32"):
        trainer.train()
    saved = load_file(tmp_path / "checkpoint-2/model.safetensors").values()
    assert all(w.dtype == torch.float32 and w.isfinite().all() for w in saved)
    assert len({stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*/*")}) == 1


@pytest.mark.parametrize("strategy", ["steps", "no"])
def test_a_run_that_diverges_stops_and_saves_nothing(tmp_path, strategy):
    trainer = trainer_for(tmp_path, loader_of(corpus()), max_steps=2, save_strategy=strategy)
    trainer.model.lm_head.bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(ValueError, match="not finite"):
        trainer.train()
    assert not os.listdir(tmp_path)


def test_what_cannot_work_is_named(tmp_path, monkeypatch):
    loader = loader_of(corpus())
    with pytest.warns(UserWarning, match="per_device_train_batch_size has no effect"):
        trainer_for(tmp_path, loader, per_device_train_batch_size=4)
    with pytest.raises(ValueError, match="max_tokens"):
        trainer_for(tmp_path, loader, auto_find_batch_size=True)
    with pytest.raises(ValueError, match="expected a loader"):
        trainer_for(tmp_path, corpus()).train()
    with pytest.raises(ValueError, match="other ranks"):
        trainer_for(tmp_path, loader_of(corpus(), rank=0, world_size=2)).train()
    with pytest.raises(ValueError, match="mask id"):
        trainer_for(tmp_path, loader, tiny_esm(corpus().tokenizer, mask_token_id=31)).train()
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    with pytest.raises(ValueError, match="torchrun"):
        trainer_for(tmp_path, loader)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_log_gets_lines_and_a_terminal_a_bar(tmp_path, monkeypatch, terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    kinds = set(
        map(type, trainer_for(tmp_path, None, disable_tqdm=False).callback_handler.callbacks)
    )
    assert (ProgressCallback in kinds, PrinterCallback in kinds) == (terminal, not terminal)


def test_the_package_imports_without_accelerate():
    hide = "import sys; sys.modules['accelerate'] = None"
    star = "from seqkit import *; assert 'Trainer' not in dir()"
    python("-c", f"{hide}; {star}; import seqkit; seqkit.Trainer")


def write_inputs(folder):
    for name, rows in {"train": texts(14), "valid": texts(17)[14:]}.items():
        (folder / f"{name}.fasta").write_text("".join(f">{i}\n{t}\n" for i, t in enumerate(rows)))
    esm = {"model_type": "esm", "position_embedding_type": "rotary", "max_position_embeddings": 34}
    (folder / "esm.json").write_text(json.dumps(esm | TINY))


def pretrain(folder, out):
    files = {"model": "esm.json", "valid": "valid.fasta", "out": out}
    options = "--tokenizer esm2 --max-tokens 64 --pack --resume --report_to none --save-steps 3"
    options += " --learning_rate 0.01 --num-train-epochs 5 --gradient-accumulation-steps 2"
    paths = [f"--{flag}={folder / name}" for flag, name in files.items()]
    return ["pretrain", str(folder / "train.fasta"), *paths, *options.split()]


def test_pretrain_suits_its_defaults_to_the_model(tmp_path, capsys):
    write_inputs(tmp_path)
    new_model(max_position_embeddings=42).half().save_pretrained(tmp_path / "start")
    corpus().tokenizer.save_pretrained(tmp_path / "start")
    capsys.readouterr()
    command = ["pretrain", str(tmp_path / "train.fasta"), f"--model={tmp_path / 'start'}"]
    flags = "--use_cpu --report_to none --max-steps 9 --learning-rate 0.01 --seed 3"
    command += [*flags.split(), f"--output_dir={tmp_path / 'out'}"]
    assert _main([*command, "--per_device_train_batch_size", "5"]) == 0

    state = json.loads((tmp_path / "out/checkpoint-9/seqkit_state.json").read_text())
    expected = {"max_length": 40, "keep_ends": True, "batch_size": 5, "seed": 3}
    assert expected.items() <= state["loader"]["settings"].items()
    metrics, printed = json.loads((tmp_path / "out/metrics.json").read_text()), capsys.readouterr()
    assert metrics["after"]["eval_loss"] < metrics["before"]["eval_loss"]
    assert "\r" not in printed.err
    for when in ("before", "after"):
        assert f"held-out loss {when}: {metrics[when]['eval_loss']:.3f}" in printed.out
    model = AutoModelForMaskedLM.from_pretrained(tmp_path / "out")
    inputs = AutoTokenizer.from_pretrained(tmp_path / "out")("MK<mask>V", return_tensors="pt")
    assert model(inputs["input_ids"]).logits.shape == (1, 6, 33) and model.dtype == torch.float32

    with pytest.raises(SystemExit):
        _main([*command, "--learning-rat", "1"])
    assert capsys.readouterr().err.count("\n") == 1


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    "The folder in which two ranks ran trainer_ranks.py."
    write_inputs(folder := tmp_path_factory.mktemp("ranks"))
    with pytest.raises(AssertionError, match="SIGKILL"):
        python(*torchrun(), ROOT / "tests/trainer_ranks.py", folder, env=CPU)
    return folder


def test_two_ranks(ranks, tmp_path):
    "One test, so that parallel test processes do not each start the ranks."
    reference = plain_loop([loader_of(corpus(), rank=rank, world_size=2) for rank in (0, 1)])
    for rank in (0, 1):
        seen = torch.load(ranks / f"rank{rank}.pt")
        assert_same_run(seen["weights"], seen["log"], reference)
        assert_evaluations(seen["evaluations"])

    # Killed and resumed, pretrain ends with the weights of an unbroken run.
    assert sorted(os.listdir(ranks / "broken")) == ["checkpoint-3", "checkpoint-6"]
    printed = python(*torchrun(), "-m", "seqkit", *pretrain(ranks, "broken"), env=CPU)
    assert printed.count("held-out loss after") == 1
    whole, broken = (load_file(ranks / run / "model.safetensors") for run in ("whole", "broken"))
    assert plain(whole) == plain(broken)
    assert not list(ranks.glob("broken/earlier-*"))

    # One rank goes on from two ranks' checkpoint, and finishes the epochs that were asked for.
    expected = loader_of(corpus())
    state = json.loads((ranks / "sgd/checkpoint-3/seqkit_state.json").read_text())
    expected.load_state_dict(state["loader"])
    assert state["loader"]["example"] > 0
    updates = [math.ceil(len(list(expected)) / 2) for _ in range(expected.epoch, 3)]
    trainer = trainer_for(tmp_path, loader_of(corpus()), **SGD)
    assert trainer.train(ranks / "sgd/checkpoint-3").global_step == 3 + sum(updates)
    assert trainer.state.epoch == 3
