"A stored corpus: reuse, crashes, damage and several builders."

import json
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, load_from_disk
from helpers import plain

import seqkit as sk
from seqkit.corpus import building

tokenizer = sk.ProteinTokenizer()
fork = multiprocessing.get_context("fork")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.fa").write_text(">a\nMKV\n>b\nGA-W\n")
    return tmp_path / "in.fa"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def builds(monkeypatch, tmp_path):
    "Counts the builds that wrote shards, in any process."
    log, write = tmp_path / "log", building.write_shards

    def logged(*arguments):
        with log.open("a") as file:
            file.write(".")
        return write(*arguments)

    monkeypatch.setattr(building, "write_shards", logged)
    return lambda: len(log.read_text())


def in_child(function):
    child = fork.Process(target=function)
    child.start()
    child.join(120)
    return child.exitcode


def debris(store):
    return [path.name for path in store.parent.glob(".*") if path.suffix != ".lock"]


def test_many_shards_give_what_memory_gives(proteins, store, monkeypatch):
    monkeypatch.setattr("seqkit.corpus.store.SHARD_BYTES", 1)
    monkeypatch.setattr("seqkit.corpus.store.BATCH_BYTES", 1)
    table = sk.read_sequences(sk.sample_path("proteins"))
    parts = [table.shard(7, i, contiguous=True) for i in range(7)]
    sk.Corpus.build(parts, proteins.tokenizer, path=store)
    stored = sk.Corpus.open(store)
    assert len(list(store.glob("*.arrow"))) == 7 and stored.report == proteins.report
    assert list(stored) == list(proteins) == load_from_disk(store).to_list()
    loaders = [sk.MLMLoader(corpus.split(0.1)[1], max_tokens=4096) for corpus in (stored, proteins)]
    assert plain(list(loaders[0])) == plain(list(loaders[1]))
    assert loaders[0].state_dict() == loaders[1].state_dict()


def test_a_store_is_reused_only_when_nothing_changed(source, store, builds):
    def build(tokenizer=tokenizer, **options):
        return sk.Corpus.build(source, tokenizer, path=store, **options)

    build(), build(sk.ProteinTokenizer()), build(sk.Corpus.open(store).tokenizer)
    assert builds() == 1
    times = source.stat()
    source.write_text(">a\nMKL\n>b\nGA-W\n")  # the same size, and then the same time
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert build()[0]["input_ids"] == [3, 22, 17, 6, 4]
    assert build(sk.ProteinTokenizer.esm2())[0]["input_ids"] == [0, 20, 15, 4, 2]
    assert build(sk.ProteinTokenizer.esm2(), keep_gaps=True).lengths[1] == 6 and builds() == 4


def test_data_sets_are_reused_by_fingerprint_and_streams_never(store, builds):
    for text in ("MKV", "MKV", "GAW"):
        corpus = sk.Corpus.build(Dataset.from_dict({"sequence": [text]}), tokenizer, path=store)
        assert corpus[0]["input_ids"] == tokenizer.encode(text)
    assert builds() == 2
    for text in ("MKV", "GAW"):
        stream = Dataset.from_dict({"sequence": [text]}).to_iterable_dataset()
        assert sk.Corpus.build(stream, tokenizer, path=store)[0]["input_ids"] == tokenizer.encode(
            text
        )


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_kill_9_leaves_a_whole_corpus_or_none(source, store, renames):
    sk.Corpus.build(source, tokenizer, path=store)
    source.write_text(">new\nMKV\n")

    def die_after_renames():
        rename, done = Path.rename, []

        def counted(path, target):
            if len(done) < renames:
                done.append(rename(path, target))
            if len(done) == renames:
                os.kill(os.getpid(), signal.SIGKILL)

        Path.rename = counted
        sk.Corpus.build(source, tokenizer, path=store)

    assert in_child(die_after_renames) == -signal.SIGKILL and debris(store)
    assert (sk.Corpus.open(store)[0]["id"] if store.exists() else None) == ["a", None, "new"][
        renames
    ]
    assert sk.Corpus.build(source, tokenizer, path=store).column("id") == ["new"] and not debris(
        store
    )


def test_a_full_disk_keeps_the_old_corpus(source, store):
    sk.Corpus.build(source, tokenizer, path=store)

    def build_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match="too large"):
            sk.Corpus.build(sk.sample_path("proteins"), tokenizer, path=store)

    assert in_child(build_with_little_room) == 0
    assert sk.Corpus.open(store).column("id") == ["a", "b"] and not debris(store)


def test_of_several_builders_one_works(store, builds):
    sk.Corpus.from_sequences(["MKV"], tokenizer)  # compile before forking
    start = fork.Barrier(3)

    def build():
        start.wait(60)
        assert len(sk.Corpus.build(sk.sample_path("proteins"), tokenizer, path=store)) == 4000

    children = [fork.Process(target=build) for _ in range(3)]
    for child in children:
        child.start()
    assert [child.join(120) or child.exitcode for child in children] == [0, 0, 0] and builds() == 1


def test_other_peoples_files_are_never_replaced(source, store):
    for path in (source, source.parent):
        with pytest.raises(ValueError, match="not a stored corpus"):
            sk.Corpus.build(source, tokenizer, path=path)
    sk.Corpus.build(source, tokenizer, path=store)
    (store / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"would delete notes\.txt"):
        sk.Corpus.build(source, sk.FM4BioTokenizer(), path=store)
    assert (store / "notes.txt").read_text() == "mine" and source.read_text().startswith(">a")


@pytest.mark.parametrize("harm", ["truncate", "delete", "scramble"])
def test_a_damaged_shard_is_named_and_rebuilt(source, store, harm):
    sk.Corpus.build(source, tokenizer, path=store)
    shard = store / "data-00000.arrow"
    data = shard.read_bytes()
    shard.unlink()
    if harm != "delete":
        shard.write_bytes(data[:-8] if harm == "truncate" else data[::-1])
    with pytest.raises(ValueError, match=r"data-00000\.arrow"):
        sk.Corpus.open(store)
    assert len(sk.Corpus.build(source, tokenizer, path=store)) == 2


def test_a_newer_format_is_neither_opened_nor_replaced(source, store):
    sk.Corpus.build(source, tokenizer, path=store)
    manifest = store / "seqkit.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    for call in (
        lambda: sk.Corpus.open(store),
        lambda: sk.Corpus.build(source, tokenizer, path=store),
    ):
        with pytest.raises(ValueError, match="version 2"):
            call()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.array([0, 5, 10]), np.array([0, 2**40, 10])),
        (np.array([0, 5, 10]), np.array([-9, 5, 10])),
        (np.uint8([3, 22, 17, 9, 4]), np.uint8([3, 22, 200, 9, 4])),
    ],
)
def test_damaged_offsets_and_ids_are_caught(source, store, old, new):
    sk.Corpus.build(source, tokenizer, path=store)
    shard = store / "data-00000.arrow"
    assert shard.read_bytes().count(old.tobytes()) == 1
    shard.write_bytes(shard.read_bytes().replace(old.tobytes(), new.tobytes()))
    frequency = sk.Masking(replace="frequency")
    for use in (
        lambda c: c[0],
        lambda c: list(sk.MLMLoader(c)),
        lambda c: sk.MLMLoader(c.select([0]), masking=frequency),
    ):
        with pytest.raises(ValueError, match="corpus is damaged"):
            use(sk.Corpus.open(store))


def test_a_pickle_holds_the_path_and_notices_a_rebuild(source, store, tmp_path):
    view = sk.Corpus.build(sk.sample_path("proteins"), tokenizer, path=store).select([7, 3])
    data = pickle.dumps(view)
    assert len(data) < 1000 and list(pickle.loads(data)) == list(view)
    assert sk.Corpus.open(shutil.copytree(store, tmp_path / "moved"))[7] == view[0]
    sk.Corpus.build(source, tokenizer, path=store)
    with pytest.raises(ValueError, match="rebuilt"):
        pickle.loads(data)
    assert len(view[0]["input_ids"]) == view.lengths[0]  # what is open stays readable
