"Training from the command line, on several ranks, under frameworks, and on a GPU."

import json
import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, plain, python, sequences, tiny_esm, torchrun
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from transformers import AutoModelForMaskedLM, AutoTokenizer

import seqkit as sk

CPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    def command(out):
        options = (
            "--tokenizer esm2 --steps 20 --checkpoint-every 7 --max-tokens 256 --pack --resume"
        )
        return ["train", sk.sample_path("proteins"), "--out", out, *options.split()]

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert python(*torchrun(), "-m", "seqkit", *command(whole), env=CPU).count("masked_loss") == 1
    with pytest.raises(AssertionError, match="SIGKILL"):
        python(*torchrun(), ROOT / "tests/killed_at.py", 10, *command(broken), env=CPU)
    assert len(torch.load(broken / "checkpoint.pt")["losses"]) == 7
    python(*torchrun(), "-m", "seqkit", *command(broken), env=CPU)
    expected, found = (load_file(folder / "model.safetensors") for folder in (whole, broken))
    assert expected.keys() == found.keys() and all(
        torch.equal(expected[k], found[k]) for k in expected
    )

    model, tokenizer = (
        AutoModelForMaskedLM.from_pretrained(whole),
        AutoTokenizer.from_pretrained(whole),
    )
    assert model(**tokenizer("MK<mask>V", return_tensors="pt")).logits.shape == (1, 6, 33)
    assert {"masked_loss", "unigram_loss"} <= json.loads(
        (whole / "metrics.json").read_text()
    ).keys()
    assert all(
        (whole / name).read_bytes()[1:4] == b"PNG" for name in ("mask_stats.png", "loss.png")
    )


def uneven_step(rank, folder):
    "One update in which rank 1 has many more targets than rank 0."
    from seqkit.models.train import _step

    corpus = sk.Corpus.from_sequences(["MKV", "GAWHLLKDE" * 9], sk.ProteinTokenizer())
    model, ranks = tiny_esm(corpus.tokenizer).eval(), 1 if rank is None else 2
    wrapped = model
    if ranks == 2:
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=rank, world_size=2
        )
        wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    (batch,) = sk.MLMLoader(corpus, batch_size=2 // ranks, shuffle=False)
    loss = _step(wrapped, batch, torch.optim.SGD(model.parameters(), 1), torch.device("cpu"))
    torch.save({"loss": loss, **model.state_dict()}, f"{folder}/{rank}.pt")


def test_the_loss_is_weighted_by_targets_across_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(uneven_step, (tmp_path,), nprocs=2)
    uneven_step(None, tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "0.pt"), torch.load(tmp_path / "None.pt"))


def test_frameworks_neither_shard_twice_nor_lose_their_place(tmp_path):
    python(*torchrun(), ROOT / "tests/framework_ranks.py", tmp_path, env=CPU)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    for name in ("accelerate", "trainer", "lightning"):
        whole, stopped, resumed = (first[name, run] for run in ("whole", "stopped", "resumed"))
        steps = zip(resumed["rows"], second[name, "resumed"]["rows"], strict=True)
        rows = [row for a, b in steps for row in a + b]
        assert sorted(rows[:61]) == sorted(rows[61:]) == list(range(61)), name
        assert rows[:61] != rows[61:] and (stopped["epoch"], resumed["epoch"]) == (1, 2), name
        assert plain(resumed["weights"]) == plain(whole["weights"]) != plain(stopped["weights"]), (
            name
        )


def test_the_metrics_are_what_they_say(quiet):
    tokenizer = sk.ProteinTokenizer()
    train, valid = (
        sk.Corpus.from_sequences(rows, tokenizer) for rows in (["AAAG" * 9] * 3, ["AGW" * 9])
    )
    result = sk.train_mlm(train, valid=valid, steps=2, progress=False)
    loader, losses, surprises = sk.MLMLoader(valid, max_length=64), [], []
    for _ in range(20):
        ((ids, labels),) = sequences(*loader, 0)
        logits = result.model.cpu()(torch.tensor([ids])).logits[0]
        for i in [i for i, token in enumerate(ids) if token == 2]:
            losses.append(cross_entropy(logits[i], torch.tensor(labels[i])).item())
            surprises.append(
                -torch.tensor({7: 82, 8: 28, 24: 1}[labels[i]] / (108 + 21)).log().item()
            )
    assert result.metrics["masked_loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-2)
    assert result.metrics["unigram_loss"] == pytest.approx(sum(surprises) / len(surprises))


@pytest.fixture
def train(proteins, tmp_path):
    "A tiny run in one folder."
    options = {"out": tmp_path, "steps": 4, "batch_size": 2, "max_length": 16, "progress": False}
    rows = {"corpus": proteins.select(slice(8)), "valid": proteins.select([9, 10])}
    return lambda **changes: sk.train_mlm(**rows | options | changes)


def test_a_new_run_that_is_killed_early_does_not_resume_the_old_one(train, monkeypatch, quiet):
    def interrupt(*_):
        raise KeyboardInterrupt

    old = train().losses
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch.optim.AdamW, "step", interrupt)
        train(learning_rate=0.01, steps=6)
    new = train(learning_rate=0.01, steps=6, resume=True).losses
    assert new == train(learning_rate=0.01, steps=6, out=None).losses and new[:4] != old


def test_resuming_with_other_settings_is_named(train, tmp_path):
    train()
    before = (tmp_path / "checkpoint.pt").read_bytes()
    for changes, message in [
        ({"learning_rate": 1e-3}, "learning_rate=0.002, not 0.001"),
        ({"steps": 3}, "has taken 4 steps"),
        ({"seed": 1}, "seed"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(resume=True, **changes)
    assert (tmp_path / "checkpoint.pt").read_bytes() == before
    with pytest.warns(UserWarning, match="was to take 4 steps"):
        assert len(train(resume=True, steps=5).losses) == 5


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_16_bit_weights_train_as_float32_ones_do(train, proteins, tmp_path, kind):
    half, full = (tiny_esm(proteins.tokenizer, max_position_embeddings=18).to(kind) for _ in "ab")
    with pytest.warns(UserWarning, match="saved as float32"):
        losses = train(model=half).losses
    assert losses == pytest.approx(train(model=full.float(), out=None).losses)
    saved = load_file(tmp_path / "model.safetensors").values()
    assert all(w.dtype == torch.float32 and w.isfinite().all() for w in saved)


@pytest.mark.parametrize(("bad_step", "message"), [(1, "loss is nan at step 2"), (4, "not finite")])
def test_a_run_that_diverges_saves_nothing(train, proteins, tmp_path, bad_step, message):
    model, steps = tiny_esm(proteins.tokenizer, max_position_embeddings=18), iter(range(1, 5))
    model.lm_head.bias.register_hook(lambda g: g * torch.nan if next(steps) == bad_step else g)
    with pytest.raises(ValueError, match=message):
        train(model=model)
    assert not list(tmp_path.iterdir())


def test_a_given_model_has_its_loss_before_and_a_word_on_short_crops(train, proteins):
    model = tiny_esm(proteins.tokenizer, max_position_embeddings=1026)
    with pytest.warns(UserWarning, match="max_length=1024 and keep_ends=True"):
        first, second = (train(model=model, out=None).metrics for _ in range(2))
    assert first["masked_loss_before"] != first["masked_loss"] == second["masked_loss_before"]


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
def test_every_saved_file_has_the_umasks_mode(train, tmp_path):
    umask = os.umask(0o027)
    try:
        train()
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o640}


def test_a_missing_file_is_one_line(tmp_path):
    command = [sys.executable, "-m", "seqkit", "train", "absent.fasta", "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "absent.fasta" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("chosen", "cards", "local_rank", "expected"), [(0, 4, 3, 3), (2, 4, 3, 2), (0, 1, 3, 0)]
)
def test_each_rank_takes_its_own_gpu(monkeypatch, chosen, cards, local_rank, expected):
    from seqkit.models.train import own_device

    current = [chosen]
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    assert own_device() == torch.device("cuda", expected)


@pytest.mark.parametrize(("major", "expected"), [(7, False), (8, True)])
def test_emulated_bfloat16_is_not_used(monkeypatch, major, expected):
    from seqkit.models.train import _in_bfloat16

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)
    monkeypatch.setattr(torch.version, "cuda", "12.0")
    assert torch.cuda.is_bf16_supported() and _in_bfloat16(torch.device("cuda")) == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("layout", [{}, {"max_tokens": 2048, "pack": True}])
def test_the_smoke_train_on_a_gpu(proteins, layout, tmp_path):
    result = sk.train_mlm(proteins, steps=600, out=tmp_path, **layout)
    assert result.metrics["device"] == result.model.device.type == "cuda"
    assert result.metrics["masked_loss"] < result.metrics["unigram_loss"]
