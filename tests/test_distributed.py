"Building on a real Ray, which these tests start on the loopback address and share."

import gzip
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from dataclasses import fields
from inspect import signature
from ipaddress import ip_address

import numpy as np
import psutil
import pyarrow as pa
import pytest
from datasets import Dataset
from helpers import plain
from openpyxl import Workbook
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

import seqkit as sk
from seqkit.__main__ import _main
from seqkit.corpus import distributed, view_of
from seqkit.corpus.cleaning import Cleaner
from seqkit.readers import Reader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PROTEIN, DNA = sk.ProteinTokenizer.esm2(), sk.NucleotideTokenizer()


@pytest.fixture(scope="module")
def private():
    "Ray's files go to a folder of their own, so that no other cluster is found or joined."
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def cluster(private):
    with distributed.local_ray(2):
        yield


def fasta(path, count, letters="ACDEFGHIKLMNPQRSTVWYacx-", length=1000, end=""):
    "Records called STEM0, STEM1, ... Of the default length, about 2,000 fill a table."
    codes, stem = np.frombuffer(letters.encode(), np.uint8), path.name.split(".")[0]
    rows = np.random.default_rng(count).choice(codes, (count, length))
    text = "".join(f">{stem}{i} about\n{row.tobytes().decode()}\n" for i, row in enumerate(rows))
    data = (text + end).encode()
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def contents(corpus):
    "Every column, hidden ones too, and all that the manifest says of the rows."
    store = view_of(corpus).store
    table = pa.Table.from_batches(store.batches)
    return table, table.schema.metadata, store.summary, store.origin, corpus.tokenizer.get_vocab()


def outcome(source, tokenizer, path, **options):
    "What a build stores or raises, and its warnings."
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = contents(sk.Corpus.build(source, tokenizer, path=path, **options))
        except ValueError as error:
            result = type(error), str(error)
    return result, {str(w.message) for w in caught if w.category is UserWarning}


def agreed(source, tokenizer, folder, **options):
    "The outcome on both engines, which must be the same."
    here = outcome(source, tokenizer, folder / "here", **options)
    assert outcome(source, tokenizer, folder / "ray", engine="ray", **options) == here
    assert not list(folder.glob(".*.shards"))
    return here


def watch(monkeypatch, log, fatal=None):
    "Workers write the first id of each table that they encode. One dies, once, on the id `fatal`."

    class Watched(Cleaner):
        def encode(self, texts, where, id_of, *more):
            seen = log.read_text().split()
            with log.open("a") as file:
                print(id_of(0), file=file)
            if id_of(0) == fatal and fatal not in seen:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().encode(texts, where, id_of, *more)

    log.write_text("")
    monkeypatch.setattr("seqkit.corpus.Cleaner", Watched)


def bpe():
    tokens = ["<pad>", "<unk>", "<mask>", *"ACDEFGHIKLMNPQRSTVWY", "AC", "ACD"]
    model = models.BPE(
        {t: i for i, t in enumerate(tokens)}, [("A", "C"), ("AC", "D")], unk_token="<unk>"
    )
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "mask_token": "<mask>"}
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), **special)


def check_one_large_file_and_a_killed_worker(folder, monkeypatch):
    source, log = fasta(folder / "p.fa.gz", 7000), folder / "log"
    here = sk.Corpus.build(source, PROTEIN, path=folder / "here")
    watch(monkeypatch, log, fatal="p0")
    built = sk.Corpus.build(source, PROTEIN, path=folder / "ray", engine="ray")
    assert contents(built) == contents(here)
    encoded = log.read_text().split()
    assert encoded.count("p0") == 2 and len(set(encoded)) >= 4

    first, second = (sk.MLMLoader(corpus, batch_size=4, seed=1) for corpus in (here, built))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert plain(next(iter(second))) == plain(next(batches))

    log.write_text("")  # each engine takes the other's store as it is
    sk.Corpus.build(source, PROTEIN, path=folder / "ray")
    sk.Corpus.build(source, PROTEIN, path=folder / "here", engine="ray")
    assert not log.read_text()


def check_a_killed_reader(folder, monkeypatch):
    source, mark = fasta(folder / "p.fa.gz", 7000), folder / "killed"

    class Mortal(Reader):
        def read(self, progress=int):
            for number, item in enumerate(super().read(progress)):
                if number == 2 and not mark.exists():
                    mark.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                yield item

    here = sk.Corpus.build(source, PROTEIN, path=folder / "here")
    monkeypatch.setattr("seqkit.corpus.Reader", Mortal)
    built = sk.Corpus.build(source, PROTEIN, path=folder / "ray", engine="ray")
    assert mark.exists() and contents(built) == contents(here)


def sources(folder):
    "A source, a tokenizer, the options, and how many readers it gets."
    many, genomes = folder / "many", folder / "genomes"
    many.mkdir(), genomes.mkdir()
    for i, name in enumerate(["a.fa", "b.fa.gz", "c.fa"]):
        fasta(many / name, 5 + i, length=30, end=f">e{i}\n\n; a comment\n>bar{i}\nMK|V*\n")
    (many / "README").write_text("skipped")
    (many / "d.csv").write_text("id,sequence,mass\nd0,MKVL,7\nd1,nan,8\n")
    fasta(genomes / "g.fa", 2, "ACGTacgt", 90, ">gap\nAC" + "N" * 12 + "GT\n")
    fasta(genomes / "h.fa", 1, "N", 30)  # alone, it would be an empty corpus
    fasta(genomes / "i.fa", 3, "ACGTacgt", 50)
    (bed := folder / "r.bed").write_text(
        "g0\t3\t40\t.\t0\t-\ni1\t0\t70\t.\t0\t+\nz\t0\t5\t.\t0\t+\n"
    )
    (pairs := folder / "pairs.tsv").write_bytes(
        "x\ty\tspecies\nMKV\tGA\tmü\nHH\tW\tb\n".encode("cp1252")
    )
    (cut := folder / "cut.csv").write_text("id,sequence,state\nq,ACGTAC,001122\n")
    yield many, PROTEIN, {"keep_file": True}, 4
    yield many, bpe(), {"keep_case": True, "keep_gaps": True, "keep_stop": True}, 4
    yield many / "a.fa", PROTEIN, {"format": "fasta", "max_record_length": 30}, 1
    chains = {"column": ["x", "y"], "separator": "-", "encoding": "cp1252", "prefix": "species"}
    yield [pairs, pairs], PROTEIN, chains, 1  # the rows are numbered through both files
    yield genomes, DNA, {"window": 16, "stride": 12, "both_strands": True, "soft_masked": True}, 3
    yield genomes, DNA, {"regions": bed, "window": 16, "unknown": "error"}, 1
    yield [cut, cut], DNA, {"window": 4}, 1
    yield genomes / "i.fa", sk.CodonTokenizer(), {"genetic_code": 2, "window": 24}, 1
    rows = Dataset.from_dict({"sequence": ["MKV", "", "GAW"], "score": [[1.0], None, [2.0]]})
    yield [rows, many / "a.fa"], PROTEIN, {}, 1
    book = Workbook()
    for sheet, text in [(book.active, "MKV"), (book.create_sheet("second"), "GAW")]:
        sheet.append(["sequence"]), sheet.append([text])
    book.save(folder / "book.xlsx")
    yield folder / "book.xlsx", PROTEIN, {"sheet": "second"}, 1


def check_every_option(folder, monkeypatch):
    run, readers, tried = distributed.run_pieces, [], {"path", "engine", "progress"}
    monkeypatch.setattr(
        distributed, "run_pieces", lambda jobs, shelf: readers.append(len(jobs)) or run(jobs, shelf)
    )
    for number, (source, tokenizer, options, expected) in enumerate(sources(folder)):
        result, _ = agreed(source, tokenizer, folder / str(number), **options)
        assert isinstance(result[0], pa.Table) and readers.pop() == expected, result
        tried |= options.keys()
    named = {*signature(sk.Corpus.build).parameters, *(f.name for f in fields(Cleaner) if f.init)}
    assert named - tried == {"source", "tokenizer", "cleaning"}, "give a new option a case"


def check_bad_input(folder, monkeypatch):
    late = fasta(folder / "a.fa", 3000, "ACDE", end=">odd\nMK?V\n")
    early = fasta(folder / "b.fa", 1, "?")
    (_, message), _ = agreed([late, early], PROTEIN, folder, unknown="error")
    assert "a.fa: record 'odd'" in message
    whole = fasta(folder / "c.fa.gz", 5000).read_bytes()
    (folder / "c.fa.gz").write_bytes(whole[:-100])
    (_, message), _ = agreed(folder / "c.fa.gz", PROTEIN, folder)
    assert "c.fa.gz is truncated" in message
    (_, message), _ = agreed([fasta(folder / "n.fa", 1, "N")] * 2, DNA, folder, window=4)
    assert "no base is left" in message and not (folder / "ray").exists()


def check_it_stays_on_this_machine(folder, monkeypatch):
    addresses, commands = [], []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            commands += process.cmdline()
            if process.pid != os.getpid():
                addresses += [
                    a.ip for c in process.net_connections() for a in (c.laddr, c.raddr) if a
                ]
    assert addresses and all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert not any("UsageStatsHead" in word for word in commands)  # it asks for cloud metadata


KILLED = """
import os, signal, sys, psutil
from seqkit.__main__ import _main
from seqkit.corpus.building import Totals

add, shards = Totals.add, []
def mortal(totals, shard):
    shards.append(shard)
    if len(shards) == 4:
        print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return add(totals, shard)
Totals.add = mortal
_main(sys.argv[1:])
"""


def check_a_killed_build_goes_on(folder, monkeypatch):
    files = [fasta(folder / "a.fa", 3), fasta(folder / "b.fa.gz", 12_000)]
    path, log = folder / "store", folder / "log"
    old = contents(sk.Corpus.build(files[0], PROTEIN, path=path))
    # This driver has joined no cluster, so it starts its own, which must die with it.
    command = ["build", *files, "--out", path, "--tokenizer", "esm2", "--engine", "ray"]
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 1}))
    done = subprocess.run(
        [sys.executable, "-c", KILLED, *command], stdout=subprocess.PIPE, timeout=400
    )
    assert done.returncode == -signal.SIGKILL and done.stdout.split()
    patience = time.monotonic() + 120
    for pid in done.stdout.split():
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < patience, "Ray has outlived its driver"
                time.sleep(0.1)
    assert contents(sk.Corpus.open(path)) == old
    (shelf,) = map(distributed.Shelf, folder.glob(".store.shards/*"))
    for unfinished in (shelf.folder, folder / ".store.building"):
        with pytest.raises(ValueError, match="not a stored corpus"):
            sk.Corpus.open(unfinished)

    for span in shelf.spans():  # however quick the workers were, some work is left
        if span.start > 8000:
            shelf.file(span).unlink()
    for other in ("other", "here"):  # each gets a copy of the finished shards
        shutil.copytree(shelf.folder.parent, folder / f".{other}.shards")
    finished = {f"{'ab'[s.reader]}{s.start}" for s in shelf.spans() if s.stop > s.start}
    watch(monkeypatch, log)
    here = contents(sk.Corpus.build(files, PROTEIN, path=folder / "here"))
    every = log.read_text().split()
    assert 4 <= len(finished) < len(every)
    log.write_text("")
    assert contents(sk.Corpus.build(files, PROTEIN, path=path, engine="ray")) == here
    assert sorted(log.read_text().split()) == sorted({*every} - finished)
    log.write_text("")
    sk.Corpus.build(files, PROTEIN, path=folder / "other", engine="ray", keep_gaps=True)
    assert sorted(log.read_text().split()) == sorted(every)
    assert not list(folder.glob(".*.shards"))


def test_on_ray(cluster, tmp_path, subtests):
    "One test, so that pytest-xdist starts one instance."
    for name, check in [*globals().items()]:
        if name.startswith("check_"):
            with subtests.test(name), pytest.MonkeyPatch.context() as patch:
                (tmp_path / name).mkdir()
                check(tmp_path / name, patch)


def test_refusals(tmp_path, monkeypatch, capsys):
    source = fasta(tmp_path / "a.fa", 1)
    with pytest.raises(ValueError, match="needs path="):
        sk.Corpus.build(source, PROTEIN, engine="ray")
    with pytest.raises(ValueError, match="engine"):
        sk.Corpus.build(source, PROTEIN, path=tmp_path / "c", engine="spark")
    monkeypatch.setitem(sys.modules, "ray", None)
    assert _main(["build", str(source), "--out", str(tmp_path / "c"), "--engine", "ray"]) == 1
    assert "pip install 'seqkit[ray]'" in capsys.readouterr().err
