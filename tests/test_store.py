"A stored corpus: reuse, crashes, damage and several builders."

import json
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import tempfile
from dataclasses import field, make_dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import transformers
import xxhash
from datasets import Dataset, load_from_disk
from helpers import plain

import seqkit as sk
from seqkit.corpus import building, view_of
from seqkit.corpus import store as stores
from seqkit.tokenizers.saving import save_tokenizer, tokenizer_stamp

tokenizer = sk.ProteinTokenizer()
TESTS = Path(__file__).parent
OLD = TESTS / "made_by_0.1.0"
OLD_STORES = json.loads((OLD / "stores.json").read_bytes())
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


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_stopped_rebuild_leaves_one_whole_corpus(source, store, renames, how):
    sk.Corpus.build(source, tokenizer, path=store)
    source.write_text(">new\nMKV\n")

    def stop_after_renames():
        rename, done = Path.rename, []

        def counted(path, target):
            if len(done) < renames:
                done.append(rename(path, target))
            if len(done) == renames:
                Path.rename = rename
                signal.raise_signal(how)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        Path.rename = counted
        with pytest.raises(KeyboardInterrupt):
            sk.Corpus.build(source, tokenizer, path=store)

    killed = how == signal.SIGKILL
    assert in_child(stop_after_renames) == -how * killed and bool(debris(store)) == killed
    survivor = sk.Corpus.open(store)
    assert survivor[0]["id"] == ["a", "a", "new"][renames] and survivor.tokenizer.vocab_size == 27
    source.write_text(">bad\nMJ\n")
    with pytest.raises(ValueError, match="unknown"):  # nor does a failed build after it lose it
        sk.Corpus.build(source, tokenizer, path=store, unknown="error")
    assert list(sk.Corpus.open(store)) == list(survivor) and not debris(store)


def test_a_rebuild_during_opening_mixes_nothing(source, store, monkeypatch):
    sk.Corpus.build(source, tokenizer, path=store)
    map_shard, esm2 = stores._map_shard, sk.ProteinTokenizer.esm2()

    def rebuild_first(*shard):
        monkeypatch.undo()
        sk.Corpus.build(source, esm2, path=store)  # its shard has the same size
        return map_shard(*shard)

    monkeypatch.setattr(stores, "_map_shard", rebuild_first)
    opened, fresh = sk.Corpus.open(store), sk.Corpus.build(source, esm2)
    assert list(opened) == list(fresh) and view_of(opened).digest == view_of(fresh).digest


@pytest.mark.parametrize("then", ["rebuild", "delete"])
def test_an_open_corpus_keeps_the_tokenizer_that_made_its_ids(source, store, then):
    sk.Corpus.build(source, tokenizer, path=store)
    opened = sk.Corpus.open(store)
    if then == "rebuild":
        sk.Corpus.build(source, sk.ProteinTokenizer.esm2(), path=store)
    else:
        shutil.rmtree(store)
    assert opened.tokenizer.get_vocab() == tokenizer.get_vocab()
    assert opened[0]["input_ids"] == opened.tokenizer.encode("MKV")


@pytest.mark.parametrize("folder_mode", [0o555, 0o1777])
def test_a_second_user_opens_a_shared_store(folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        source, store = Path(folder, "in.fa"), Path(folder, "corpus")
        source.write_text(">a\nMKV\n")
        source.chmod(0o444)
        for _ in range(2):  # the second imports all that reuse needs
            sk.Corpus.build(source, tokenizer, path=store)
        Path(folder, ".corpus.lock").touch()
        for path in set(Path(folder).rglob("*")) - {source}:
            path.chmod(0o555 if path.is_dir() else 0o444)
        os.chmod(folder, folder_mode)

        def as_second_user():
            if os.getuid() == 0:  # whom no permission would stop
                os.setuid(65534)
            assert len(sk.Corpus.build(source, tokenizer, path=store)) == 1
            with pytest.raises(PermissionError, match="choose another path"):
                sk.Corpus.build(source, tokenizer, path=store, keep_stop=True)

        assert in_child(as_second_user) == 0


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
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    for call in (
        lambda: sk.Corpus.open(store),
        lambda: sk.Corpus.build(source, tokenizer, path=store),
    ):
        with pytest.raises(ValueError, match="version 3"):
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


def test_a_pickle_notices_the_same_ids_with_another_meaning(source, store):
    esm2 = sk.ProteinTokenizer.esm2()
    first = sk.Corpus.build(source, esm2, path=store)
    data = pickle.dumps(first)
    source.touch()
    sk.Corpus.build(source, esm2, path=store)
    assert list(pickle.loads(data)) == list(first)
    assert list(sk.Corpus.build(source, esm2, path=store, separator=".")) == list(first)
    with pytest.raises(ValueError, match="rebuilt"):
        pickle.loads(data)


def test_pickles_of_the_release_load(monkeypatch):
    view = pickle.loads((OLD / "in_memory.pickle").read_bytes())
    assert view.column("id") == ["3", "0", "1"] and view.clusters.tolist() == [0, 0, 1]
    assert view[1]["input_ids"] == view.tokenizer.encode("MKV") == [0, 20, 15, 7, 2]
    assert view_of(view).digest == "610c9b7d63557d3f5e6d6ea00fd71145/cefe765aa8e7e539"
    assert "'J' (1); such as 3" in str(view.report) and view_of(view).roles.separator < 0
    assert list(pickle.loads(pickle.dumps(view))) == list(view) and list(sk.MLMLoader(view))
    monkeypatch.chdir(TESTS / "released/v1")
    assert pickle.loads((OLD / "stored.pickle").read_bytes()).column("label") == [2, 0.5]


def test_the_digest_is_the_releases():
    with pytest.warns(UserWarning, match="unknown"):
        corpus = sk.Corpus.from_sequences(["mkv", "GA-W", "", "HHJ"], sk.ProteinTokenizer.esm2())
    assert view_of(corpus).digest == "610c9b7d63557d3f5e6d6ea00fd71145"


def test_the_separator_is_kept(tmp_path, store, builds):
    source, esm2 = tmp_path / "pairs.csv", sk.ProteinTokenizer.esm2()
    source.write_text("h,l\nMKV,GA\n")
    options = {"column": ["h", "l"], "separator": "-"}
    corpora = [sk.Corpus.build(source, esm2, path=path, **options) for path in (store, store, None)]
    corpora += [sk.Corpus.open(store), sk.Corpus.from_sequences(["MKV|GA"], esm2, separator="-")]
    for corpus in corpora + [pickle.loads(pickle.dumps(c.select([0]))) for c in corpora]:
        assert corpus[0]["input_ids"] == [0, 20, 15, 7, 30, 6, 5, 2]
        assert view_of(corpus).roles.separator == 30
    assert builds() == 1
    other = sk.Corpus.build(source, esm2, path=store, **options | {"separator": "."})
    assert view_of(other).roles.separator == other[0]["input_ids"][4] == 29


@pytest.mark.parametrize("name", ["Cleaner", "Reader"])
def test_a_new_option_rebuilds_only_when_it_is_set(source, store, builds, monkeypatch, name):
    sk.Corpus.build(source, tokenizer, path=store)
    extra = [("later", int, field(default=7))]
    grown = make_dataclass(name, extra, bases=(getattr(sk.corpus, name),))
    for value, expected in [(7, 1), (8, 2), (8, 2), (7, 3)]:

        class Set(grown):
            later = property(lambda self, value=value: value, lambda self, ignored: None)

        monkeypatch.setattr(sk.corpus, name, Set)
        sk.Corpus.build(source, tokenizer, path=store)
        assert builds() == expected


def test_a_new_correction_is_asked_only_of_older_stores(source, store, builds, monkeypatch):
    def build_with(*corrections):
        monkeypatch.setattr(building, "CORRECTIONS", [*known, *corrections])
        sk.Corpus.build(source, tokenizer, path=store)
        return builds()

    known, no, yes = building.CORRECTIONS, lambda *_: False, lambda *_: True
    steps = [(), (no,), (no, yes), (no, yes), ()]
    assert [build_with(*corrections) for corrections in steps] == [1, 1, 2, 2, 2]


def test_a_text_column_over_2_gb_can_be_viewed():
    "The rows share one buffer of zeros that is never written, so it takes little memory."
    size, one = 2**27, sk.Corpus.from_sequences(["MKV"], tokenizer)._store
    buffers = [None, pa.py_buffer(np.int32([0, size])), pa.py_buffer(np.zeros(size, np.uint8))]
    large = one.batches[0].append_column("text", pa.Array.from_buffers(pa.string(), 1, buffers))
    small = one.batches[0].append_column("text", pa.array(["note"]))
    summary = sum([one.summary] * 17, one.summary)
    corpus = sk.Corpus(stores.Store([large] * 17 + [small], summary, tokenizer=tokenizer))
    assert view_of(corpus).column("text").nbytes > 2**31
    assert corpus.select([17, 17]).column("text") == ["note", "note"]


def test_cd_hits_cut_ids_are_refused(tmp_path):
    source, table = tmp_path / "long_ids.fasta", tmp_path / "long_ids.clstr"
    source.write_text("".join(f">soil_sample_1_scaffold_{i}\nMK{'VLW'[i]}\n" for i in range(3)))
    table.write_text(
        "".join(f">Cluster {i}\n0\t3aa, >soil_sample_1_scaff... *\n" for i in range(3))
    )
    with pytest.raises(ValueError, match="cd-hit -d 0"):
        sk.Corpus.build(source, tokenizer).with_clusters(table)


def test_what_reading_left_out_is_in_the_stored_report(tmp_path, store):
    fasta, table = tmp_path / "a.a3m", tmp_path / "b.csv"
    fasta.write_text(";note\n>ss_pred\nCHH\n>a\nMKV\n")
    table.write_text("id,sequence\nb,nan\nTotal,\n")
    for path in (None, store, store):
        with pytest.warns(UserWarning, match="ss_pred") as caught:
            report = sk.Corpus.build([fasta, table], tokenizer, path=path).report
        assert "such as nan: 1 ('b')" in str(caught[0].message)
        counts = {key: n for key, n in report.counts.items() if n}
        assert counts == dict.fromkeys(
            ["comment", "not_sequence", "placeholder", "case", "empty"], 1
        )
        assert "1  structure or ligand records left out; such as ss_pred" in str(report)
    assert sk.Corpus.open(store).report == report


def old_tokenizer(described, folder):
    ours = {
        "amplify": sk.ProteinTokenizer,
        "esm2": sk.ProteinTokenizer.esm2,
        "fm4bio": sk.FM4BioTokenizer,
        "codon": sk.CodonTokenizer,
    }
    if isinstance(described, str):
        return ours[described]()
    (folder / "vocab.txt").write_text(described["vocab"].replace(" ", "\n"))
    return getattr(transformers, described["class"])(str(folder / "vocab.txt"))


def write_old_store(case, files, tokenizer, store):
    "The store that version 0.1.0 wrote for `case`, with its recipe for these files."
    stats = {str(file): file.stat() for file in files}
    marks = [{name: f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}"} for name, s in stats.items()]
    options = dict.fromkeys(["keep_case", "keep_gaps", "keep_stop"], False)
    options |= {"unknown": "token", "genetic_code": 1} | case["options"]
    source = [marks, [[], None, "utf-8", None, 300_000_000]]
    recipe = json.dumps([source, tokenizer_stamp(tokenizer), [*options.values()]], sort_keys=True)
    table = pa.Table.from_pylist(case["rows"])
    table = table.set_column(0, "input_ids", table[0].cast(pa.large_list(pa.uint8())))
    save_tokenizer(tokenizer, store / "tokenizer")
    shards = stores.write_shards(store, table.to_batches())
    manifest = {"recipe": xxhash.xxh3_128_hexdigest(recipe.encode()), "shards": shards}
    (store / "seqkit.json").write_text(json.dumps(case["manifest"] | manifest))


@pytest.mark.parametrize("name", OLD_STORES)
def test_old_stores_are_rebuilt_only_if_wrong(name, tmp_path, store, monkeypatch, quiet):
    case = OLD_STORES[name]
    files = [tmp_path / file for file in case["files"]]
    for file in files:
        file.write_text(case["files"][file.name])
    tokenizer = old_tokenizer(case["tokenizer"], tmp_path)
    write_old_store(case, files, tokenizer, store)

    def build():
        "The rows, and whether the store was left as it was."
        before = (store / "seqkit.json").read_bytes()
        rows = list(sk.Corpus.build(files, tokenizer, path=store, **case["options"]))
        return rows, (store / "seqkit.json").read_bytes() == before

    with monkeypatch.context() as patched:  # the recipe matches, so the corrections decide
        patched.setattr(building, "CORRECTIONS", [])
        assert build() == (case["rows"], True)
    if case["outcome"] == "refused":
        with pytest.raises(ValueError, match="line 1"):
            build()
    else:
        fresh = list(sk.Corpus.build(files, tokenizer, **case["options"]))
        assert build() == (fresh, case["outcome"] == "reused")
        assert build() == (fresh, True)


@pytest.mark.parametrize("header", ["ss_pred", "B|smiles", "ligand|name=b"])
def test_an_old_store_is_rebuilt_for_a_marked_record_far_into_its_file(
    header, source, store, monkeypatch, quiet
):
    source.write_text(f">p\n{'MKVLAGHW' * 1000}\n" * 2000 + f">{header}\nCCH\n>last\nMKV\n")
    with monkeypatch.context() as as_released:
        as_released.setattr("seqkit.readers.fasta._Marks.without_marked", lambda _, table: table)
        as_released.setattr(building, "CORRECTIONS", [])
        assert len(sk.Corpus.build(source, tokenizer, path=store)) == 2002
    assert sk.Corpus.build(source, tokenizer, path=store)[2000]["id"] == "last"
