"Views: joined, saved and verified, and what they cost."

import json
import pickle
import shutil
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset, load_from_disk
from helpers import plain

import seqkit as sk
from seqkit.__main__ import _main
from seqkit.corpus import view_of

tokenizer = sk.ProteinTokenizer()
RELEASED = Path(__file__).with_name("released")
LAYOUTS = [{"batch_size": 8}, {"max_tokens": 1024, "pack": True}]


def table(texts, path=None, **columns):
    rows = Dataset.from_dict({"id": texts, "sequence": texts, **columns})
    return sk.Corpus.build(rows, tokenizer, path=path)


def batches(corpus, **options):
    return plain(list(sk.MLMLoader(corpus, max_length=64, return_index=True, **options)))


@pytest.fixture
def clustered(proteins, monkeypatch, tmp_path):
    "A shuffled view, with clusters, of a store of many shards."
    monkeypatch.setattr("seqkit.corpus.store.SHARD_BYTES", 1)
    monkeypatch.setattr("seqkit.corpus.store.BATCH_BYTES", 20_000)
    monkeypatch.setattr("seqkit.corpus.saving.BATCH_BYTES", 20_000)
    stored = proteins.select(slice(600)).save(tmp_path / "source")
    rows = np.random.default_rng(0).permutation(600)[:200]
    return stored.with_clusters(sk.sample_path("clusters")).select(rows)


def test_joined_corpora_equal_one_build(tmp_path):
    texts = sk.read_sequences(sk.sample_path("proteins"))[:90]["sequence"]
    first, second = table(texts[:40], tmp_path / "a"), table(texts[40:][::-1])
    parts = [first.select(slice(10)), first.select(slice(10, 40))]
    joined = sk.Corpus.concat([sk.Corpus.concat(parts), second.select(slice(None, None, -1))])
    whole = table(texts)
    assert joined.report.tokens == whole.report.tokens
    for corpus in (joined, pickle.loads(pickle.dumps(joined)), joined.save(tmp_path / "b")):
        assert list(corpus) == list(whole) and np.array_equal(corpus.lengths, whole.lengths)
        assert list(corpus.split(0.2)[1]) == list(whole.split(0.2)[1])
        assert corpus.select([89, 0]).column("id") == [texts[89], texts[0]]
        for options in [*LAYOUTS, {"masking": sk.Masking(replace="frequency")}]:
            assert batches(corpus, **options) == batches(whole, **options)
        sk.MLMLoader(corpus).load_state_dict(sk.MLMLoader(joined).state_dict())
        corpus.verify()
    with pytest.raises(ValueError, match="corpus"):
        sk.MLMLoader(sk.Corpus.concat([second, first])).load_state_dict(
            sk.MLMLoader(sk.Corpus.concat([first, second])).state_dict()
        )


def test_joining_copies_nothing(proteins, tmp_path):
    stored = proteins.save(tmp_path / "a")
    joined = sk.Corpus.concat([stored, sk.Corpus.open(tmp_path / "a")])
    ours, theirs = (view_of(corpus).chunks.parts[0].values for corpus in (joined, stored))
    assert np.shares_memory(ours, theirs) and view_of(joined).rows is None
    assert len(pickle.dumps(joined)) < 1000 and len(sk.Corpus.concat([stored, stored])) == 8000


def test_columns_of_joined_corpora(tmp_path):
    first, second = table(["MK"], n=[1], kind=[7], only=[[1]]), table(["GA"], kind=["x"], n=[0.5])
    with pytest.warns(UserWarning, match="'kind' holds .* became text"):
        joined = sk.Corpus.concat([first, second])
    expected = [[1.0, 0.5], ["7", "x"], [[1], None]]
    for corpus in (joined, joined.save(tmp_path / "a")):
        assert [corpus.column(name) for name in ("n", "kind", "only")] == expected


def test_clusters_are_shared_only_within_one_clustering():
    first = table(["MK", "GA", "WW"]).with_clusters(["a", "b", "a"])
    other = table(["HH", "LL"]).with_clusters(["a", "b"])
    joined = sk.Corpus.concat([first.select([0, 1]), other, first.select([2])])
    assert joined.clusters.tolist() == [0, 1, 2, 3, 0]
    assert len(sk.MLMLoader(joined, sample="clusters", batch_size=1)) == 4


def test_what_cannot_be_joined_is_named():
    one, esm2 = table(["MK"], n=[1]), sk.ProteinTokenizer.esm2()
    chains = [sk.Corpus.from_sequences(["M|K"], esm2, separator=token) for token in "-."]
    for corpora, message in [
        ([one, sk.Corpus.from_sequences(["MK"], esm2)], "different vocabularies"),
        (chains, "separators"),
        ([one, one.with_clusters([1])], "only one of corpora 0 and 1 has clusters"),
        ([one, table(["GA"], n=[[1]])], "'n' holds int64 and list"),
        ([], "no corpora"),
        (one, "list of corpora"),
        ([one, "path"], "expected a Corpus"),
    ]:
        with pytest.raises(ValueError, match=message):
            sk.Corpus.concat(corpora)


def test_a_saved_view_is_the_view_whatever_becomes_of_its_source(clustered, tmp_path):
    clustered.save(tmp_path / "saved")
    table(["MKV"], tmp_path / "source")
    saved = sk.Corpus.open(shutil.move(tmp_path / "saved", tmp_path / "moved"))
    assert list(saved) == list(clustered) == load_from_disk(tmp_path / "moved").to_list()
    data = pickle.dumps(saved)
    assert len(data) < 500 and saved.report == clustered.report
    assert np.array_equal(pickle.loads(data).clusters, clustered.clusters)
    assert list(saved.split(0.2)[1]) == list(clustered.split(0.2)[1])
    assert saved.select([3]).clusters == clustered.clusters[3]
    assert len(sk.MLMLoader(saved.with_clusters([0] * 200), sample="clusters", batch_size=1)) == 1
    for options in [*LAYOUTS, {"sample": "clusters", "masking": sk.Masking(replace="frequency")}]:
        before, after = (sk.MLMLoader(c, max_length=64, **options) for c in (clustered, saved))
        next(going := iter(before))
        after.load_state_dict(before.state_dict())
        assert plain(list(after)) == plain(list(going)) != []
    clustered.with_clusters(range(200)).save(tmp_path / "moved")
    with pytest.raises(ValueError, match="rebuilt"):
        pickle.loads(data)


def test_saving_destroys_nothing(clustered, tmp_path):
    with pytest.raises(ValueError, match="another path"):
        sk.Corpus.concat([clustered, clustered]).save(tmp_path / "source")
    with pytest.raises(ValueError, match="not a stored corpus"):
        clustered.save(tmp_path)
    assert len(sk.Corpus.open(tmp_path / "source")) == 600


def peak(function):
    "The most bytes that NumPy and Python hold during a second call."
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_goes_by_the_rows_in_use(tmp_path, monkeypatch, quiet):
    size = 200_000
    monkeypatch.setattr("seqkit.corpus.groups.BLOCK", 2**12)
    texts = [f"{i:06d}".translate(str.maketrans("0123456789", "ACDEFGHIKL")) for i in range(size)]
    corpus = sk.Corpus.from_sequences(texts, tokenizer).with_clusters(np.arange(size) // 3)
    assert peak(lambda: corpus.split(0.05)) < 32 * size
    corpus.save(tmp_path / "all")

    def use_little():
        saved = sk.Corpus.open(tmp_path / "all")
        few = saved.select([0, size // 2, -1])
        assert few.column("id") == ["0", "100000", "199999"] and few.lengths.sum() == 24
        sk.MLMLoader(few, sample="clusters").state_dict(), saved.select(slice(5)).split(0.5)
        sk.MLMLoader(saved, sample="clusters", batch_size=2).state_dict()

    assert peak(use_little) < 2 * size


def test_a_table_of_many_blocks_gives_the_plain_join(tmp_path, monkeypatch):
    monkeypatch.setattr("seqkit.corpus.groups.BLOCK", 1000)
    random, size = np.random.default_rng(0), 60_000
    members, families = random.permutation(size), np.sort(random.integers(9000, size=size)) % 7000
    lines = [
        f"{'r' * 40}{family}\t{member}\n" for family, member in zip(families, members, strict=True)
    ]
    listing = "".join(
        f">Cluster {family}\n" * int(i == 0 or family != families[i - 1])
        + f"{i}\t100aa, >{member}... at 95.00%{' ' * 20}\n"
        for i, (family, member) in enumerate(zip(families, members, strict=True))
    )
    runs = np.cumsum(np.diff(families, prepend=-1) != 0)
    corpus = sk.Corpus.from_sequences(["M"] * size, tokenizer)
    for text, labels in [("".join(lines), families), (listing, runs)]:
        (tmp_path / "table").write_text(text)
        in_order = pa.array(labels).dictionary_encode().indices.to_numpy()
        found = corpus.with_clusters(tmp_path / "table").clusters
        assert np.array_equal(found[members], in_order)
        (tmp_path / "table").write_text(text + "one two three\n")
        with pytest.raises(ValueError, match=f"line {text.count(chr(10)) + 1},"):
            corpus.with_clusters(tmp_path / "table")


def each_byte_changed(folder, file, step=1):
    "Whether opening and verifying notices each change."
    data, opened = file.read_bytes(), []
    with file.open("r+b", buffering=0) as stream, warnings.catch_warnings(action="ignore"):
        for at in range(0, len(data), step):
            stream.seek(at), stream.write(bytes([data[at] ^ 1 << at % 8]))
            try:
                opened.append(sk.Corpus.open(folder))
                opened[-1].verify()
                yield at, False
            except ValueError:
                yield at, True
            stream.seek(at), stream.write(data[at : at + 1])


def test_no_changed_byte_goes_unnoticed(tmp_path):
    folder = tmp_path / "saved"
    table(["MKV", "GA"], label=[1.5, None]).with_clusters([1, 1]).save(folder).verify()
    for file in filter(Path.is_file, folder.rglob("*")):
        step = 37 if file.parent.name == "tokenizer" else 1
        assert [at for at, seen in each_byte_changed(folder, file, step) if not seen] == [], file
    manifest = (folder / "seqkit.json").read_text()
    for old, new in [('"version": 2', '"version": 1'), ("\n ", "\n\t"), ("checksum", "checksun")]:
        (folder / "seqkit.json").write_text(manifest.replace(old, new, 1))
        with pytest.raises(ValueError, match=r"seqkit\.json has changed"):
            sk.Corpus.open(folder).verify()
    (folder / "seqkit.json").write_text(manifest)
    (folder / "tokenizer/added_tokens.json").write_text("{}")
    with pytest.raises(ValueError, match="was added"):
        sk.Corpus.open(folder).verify()


def test_version_1_is_verified_as_far_as_its_digest_goes(tmp_path):
    folder = shutil.copytree(RELEASED / "v1/corpus", tmp_path / "old")
    corpus, shard = sk.Corpus.open(folder), folder / "data-00000.arrow"
    with pytest.warns(UserWarning, match="without checksums"):
        corpus.verify()
    copy = corpus.save(tmp_path / "new")
    copy.verify()
    state = json.loads((RELEASED / "v1/loader.json").read_text())["state"]
    sk.MLMLoader(copy, max_length=8, batch_size=1, seed=5).load_state_dict(state)
    (rows,), data = view_of(corpus).chunks.parts, shard.read_bytes()
    covered = set()
    for array in (rows.values, rows.offsets):
        covered |= set(range(start := data.index(array.tobytes()), start + array.nbytes))
    assert covered <= {at for at, seen in each_byte_changed(folder, shard) if seen}


def test_verify_notices_a_rebuild_and_covers_every_part(tmp_path):
    first, second = table(["MKV"], tmp_path / "a"), table(["GA"], tmp_path / "b")
    joined = sk.Corpus.concat([first, table(["WW"]), second]).select([0])
    joined.verify()
    table(["HH"], tmp_path / "b")
    with pytest.raises(ValueError, match="rebuilt"):
        joined.verify()


def test_the_split_command(tmp_path, capsys):
    proteins, clusters = (str(sk.sample_path(name)) for name in ("proteins", "clusters"))
    flags = ["--clusters", clusters, "--fraction", "0.1", "--seed", "3", "--out", str(tmp_path)]
    assert _main(["split", proteins, *flags]) == 0
    sides = sk.Corpus.build(proteins, tokenizer).with_clusters(clusters).split(0.1, seed=3)
    for name, side in zip(["train", "valid"], sides, strict=True):
        saved = sk.Corpus.open(tmp_path / name)
        assert saved.column("id") == side.column("id") and (saved.clusters == side.clusters).all()
    assert _main(["split", f"{tmp_path}/valid", "--by", "no", "--out", f"{tmp_path}/again"]) == 1
    assert "no column 'no'" in capsys.readouterr().err


def test_version_2_stores_open_whole(tmp_path):
    folder = shutil.copytree(RELEASED / "v2", tmp_path / "v2")
    expected = json.loads((folder / "expected.json").read_text())
    opened = {name: sk.Corpus.open(folder / name) for name in expected["rows"]}
    for name, corpus in opened.items():
        corpus.verify()
        assert list(corpus) == list(load_from_disk(folder / name)) == expected["rows"][name]
    assert opened["view"].clusters.tolist() == [0, 0, 1]
    loader = sk.MLMLoader(opened["view"], max_length=8, batch_size=1, seed=5, sample="clusters")
    loader.load_state_dict(expected["state"])
    assert plain(list(loader)) == expected["rest_of_the_epoch"]
    for corpus in (opened["windows"], opened["windows"].save(tmp_path / "again")):
        assert plain(list(sk.MLMLoader(corpus, soft_masked_weight=0.5))) == expected["soft_masked"]
        assert {len(side) for side in corpus.split(0.4, by="record")} == {2, 3}


def test_tracks_and_windows_survive_joining_and_saving(tmp_path):
    weighted = table(["MK-VL", "GAW"], tmp_path / "a", w=[[1, 0, 0, 0, 1], [0, 1, 0]])
    joined = sk.Corpus.concat([weighted, table(["H-H"], w=[[0, 0, 1]])]).select([2, 0, 1])
    masking = sk.Masking(position_weights="w")
    whole = table(["H-H", "MK-VL", "GAW"], w=[[0, 0, 1], [1, 0, 0, 0, 1], [0, 1, 0]])
    saved = joined.save(tmp_path / "b")
    for corpus in (joined, saved):
        assert batches(corpus, masking=masking) == batches(whole, masking=masking)
    state = sk.MLMLoader(joined, masking=masking).state_dict()
    sk.MLMLoader(saved, masking=masking).load_state_dict(state)
    windows = sk.Corpus.open(RELEASED / "v2/windows")
    twice = sk.Corpus.concat([windows, sk.Corpus.open(RELEASED / "v2/windows")])
    rest, held = twice.save(tmp_path / "c").split(0.4)
    assert sorted([rest.column("record"), held.column("record")]) == [["chr1"] * 6, ["chr2"] * 4]
    with pytest.raises(ValueError, match="soft_masked"):
        sk.Corpus.concat([windows, sk.Corpus.from_sequences(["ACGT"], windows.tokenizer)])
