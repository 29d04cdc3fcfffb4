"Splits: by a column, and of windows that overlap."

import warnings
from dataclasses import replace

import numpy as np
import pytest
from datasets import Dataset

import seqkit as sk
from seqkit.corpus.store import Store

tokenizer = sk.ProteinTokenizer()


def corpus_of(size, same=(), **columns):
    "Distinct sequences, but for the rows `same`."
    texts = ["".join("ACDEFGHIKL"[int(d)] for d in f"{i:06d}") for i in range(size)]
    for row in same:
        texts[row] = "MMMMMM"
    return sk.Corpus.build(Dataset.from_dict({"sequence": texts, **columns}), tokenizer)


def windows_of(places, same=(), **columns):
    "A corpus whose rows lie at these (record, start, end)."
    columns |= dict(zip(["record", "start", "end"], zip(*places, strict=True), strict=True))
    store = corpus_of(len(places), same, **columns)._store
    origin = replace(store.origin, intervals=True)
    return sk.Corpus(Store(store.batches, store.summary, origin, tokenizer))


def tiles(record, length, window=100, stride=25):
    return [(record, at, at + window) for at in range(0, length - window + 1, stride)]


def checked_split(corpus, fraction, **options):
    "The two sides, which share no base and no sequence, and the number of rows on neither."
    with warnings.catch_warnings(record=True, action="always") as caught:
        sides = corpus.split(fraction, **options)
    rows = [list(side) for side in sides]
    for contents in (
        lambda row: [(row.get("file"), row["record"], i) for i in range(row["start"], row["end"])],
        lambda row: [tuple(row["input_ids"])],
    ):
        rest, held = ({item for row in side for item in contents(row)} for side in rows)
        assert not rest & held
    dropped = len(corpus) - sum(map(len, sides))
    counted = [str(w.message).split()[0] for w in caught if "neither side" in str(w.message)]
    assert counted == [f"{dropped:,}"] * bool(dropped)
    return *sides, dropped


@pytest.mark.parametrize("values", [["a", "b", "c", "d"], [1, 2, 3, 4], [0.5, 1.5, 2.5, 3.5]])
def test_a_column_stays_together_with_clusters_and_twins(values):
    corpus = corpus_of(40, same=[0, 1], kind=values * 5 + [None] * 20)
    corpus = corpus.with_clusters([*range(39), 2])
    seen = set()
    for seed in range(10):
        rest, held = corpus.split(0.4, seed=seed, by="kind")
        kinds = set(held.column("kind")) - {None}
        assert len(rest) + len(held) == 40 and not kinds & set(rest.column("kind"))
        assert (values[0] in kinds) == (values[1] in kinds)
        assert (values[2] in kinds) == ("39" in held.column("id"))
        assert None in rest.column("kind")  # missing values are no group
        seen |= set(held.column("kind"))
    assert seen == {*values, None}


def test_bad_columns_are_named():
    corpus = corpus_of(4, kind=["a"] * 4, lists=[[1], [2], [3], [4]], blank=["", " ", "", None])
    for by, message in [("kind", "one 'kind'"), ("lists", "text or numbers"), ("no", "no column")]:
        with pytest.raises(ValueError, match=message):
            corpus.split(0.5, by=by)
    assert len(corpus.split(0.5, by="blank")[1]) == 2


@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.9])
@pytest.mark.parametrize("strands", [1, 2])
def test_one_chain_is_cut_into_stretches(fraction, strands):
    corpus = windows_of(tiles("chr1", 25_000) * strands)
    for seed, view in enumerate([corpus, corpus.select(slice(None, None, -3))]):
        _, held, dropped = checked_split(view, fraction, seed=seed)
        assert abs(len(held) / len(view) / fraction - 1) < 0.3 and 0 < dropped < 0.04 * len(view)
    backwards = checked_split(corpus.select(slice(None, None, -1)), fraction)[1]
    assert backwards.column("id")[::-1] == checked_split(corpus, fraction)[1].column("id")


def test_nothing_is_dropped_where_chains_are_short():
    both_strands = tiles("chr1", 10_000, stride=100) * 2
    genes = [place for gene in range(50) for place in tiles(f"gene{gene}", 200)]
    for places in (both_strands, genes):
        _, held, dropped = checked_split(windows_of(places, same=[3, 77]), 0.1)
        assert not dropped and abs(len(held) - len(places) / 10) <= 5


def test_nested_and_repeated_regions_never_leak():
    random = np.random.default_rng(0)
    for seed in range(8):
        starts, lengths = random.integers(3000, size=200), random.geometric(1 / 40, 200)
        places = [(f"chr{s % 2}", s, s + n) for s, n in zip(starts, lengths, strict=True)]
        corpus = windows_of(places + places[:9], side=(starts > 2400).tolist() + [False] * 9)
        checked_split(corpus, 0.2, seed=seed, by="side" if seed % 2 else None)


@pytest.mark.parametrize("repeats", [False, True])
def test_whole_chromosomes_are_held_out(repeats):
    places = [place for name in "12345" for place in tiles(name, 1075)]
    corpus = windows_of(places, same=range(0, 200, 40) if repeats else ())
    rest, held, dropped = checked_split(corpus, 0.2, by="record")
    assert len(held) == 40 and not set(held.column("record")) & set(rest.column("record"))
    assert dropped == 4 * repeats


def test_records_of_different_files_do_not_overlap():
    corpus = windows_of(tiles("chr1", 1075) * 2, file=["a.fa"] * 40 + ["b.fa"] * 40)
    assert checked_split(corpus, 0.5, by="file")[2] == 0
    with pytest.raises(ValueError, match="overlap"):
        corpus.select([0, 1]).split(0.5)


def test_a_tables_own_start_and_end_mean_nothing():
    plain, placed = corpus_of(50), corpus_of(50, record=["a"] * 50, start=[0] * 50, end=[9] * 50)
    assert plain.split(0.2)[1].column("id") == placed.split(0.2)[1].column("id")


def test_a_real_genome_on_both_strands():
    options = {"window": 512, "stride": 128, "both_strands": True}
    genome = sk.Corpus.build(sk.sample_path("genome"), sk.NucleotideTokenizer(), **options)
    _, held, dropped = checked_split(genome.select(slice(1200)), 0.1)
    assert 90 < len(held) < 150 and dropped < len(held) / 3


def test_twins_stay_together_under_different_tags():
    rows = {"sequence": ["MKV", "GAW", "HHW", "LLV"] * 2, "species": ["a"] * 4 + ["b"] * 4}
    corpus = sk.Corpus.build(Dataset.from_dict(rows), tokenizer, prefix="species")
    for seed in range(5):
        held = [row["input_ids"][2:] for row in corpus.split(0.25, seed=seed)[1]]
        assert len(held) == 2 and held[0] == held[1]
