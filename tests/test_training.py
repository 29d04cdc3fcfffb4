"Training from the command line, on several ranks, under frameworks, and on a GPU."

import json
import os
import subprocess
import sys
import time

import psutil
import pytest
import torch
from helpers import ROOT, python, sequences, tiny_esm, torchrun
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from transformers import AutoModelForMaskedLM, AutoTokenizer

import seqkit as sk

CPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    def command(out):
        options = (
            "--tokenizer esm2 --steps 60 --checkpoint-every 7 --max-tokens 256 --pack --resume"
        )
        return [
            *torchrun(),
            "-m",
            "seqkit",
            "train",
            str(sk.sample_path("proteins")),
            "--out",
            str(out),
            *options.split(),
        ]

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert python(*command(whole), env=CPU).count("masked_loss") == 1
    with subprocess.Popen([sys.executable, *command(broken)], env=os.environ | CPU) as run:
        deadline = time.monotonic() + 300
        while (
            not (broken / "checkpoint.pt").exists()
            and run.poll() is None
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        for process in [*psutil.Process(run.pid).children(recursive=True), run]:
            process.kill()
    assert 0 < len(torch.load(broken / "checkpoint.pt")["losses"]) < 60
    python(*command(broken), env=CPU)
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
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    for name in ("accelerate", "trainer", "lightning"):
        rows = [row for a, b in zip(first[name], second[name], strict=True) for row in a + b]
        assert (
            sorted(rows[:61]) == sorted(rows[61:]) == list(range(61)) and rows[:61] != rows[61:]
        ), name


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


def test_a_missing_file_is_one_line(tmp_path):
    command = [sys.executable, "-m", "seqkit", "train", "absent.fasta", "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "absent.fasta" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("layout", [{}, {"max_tokens": 2048, "pack": True}])
def test_the_smoke_train_on_a_gpu(proteins, layout, tmp_path):
    result = sk.train_mlm(proteins, steps=600, out=tmp_path, **layout)
    assert result.metrics["device"] == result.model.device.type == "cuda"
    assert result.metrics["masked_loss"] < result.metrics["unigram_loss"]
