"Windows, regions, strands and tags at build time, against plain Python."

import gzip
import random
import re
import tracemalloc
import warnings

import pytest
from Bio.Seq import reverse_complement
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import EsmConfig, EsmForMaskedLM, PreTrainedTokenizerFast

import seqkit as sk
from seqkit.__main__ import _main
from seqkit.corpus import view_of, windows
from seqkit.readers.files import File


def foreign(merges=()):
    tokens = ["[PAD]", "[UNK]", "[MASK]", *"ACGTN", *map("".join, merges)]
    model = models.BPE({token: i for i, token in enumerate(tokens)}, [*merges], unk_token="[UNK]")
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), **special)


BASES, BPE = foreign(), foreign([("A", "C"), ("G", "T"), ("AC", "G")])


def fasta(path, records, width=60):
    lines = (
        [f">{name} of a test", *(text[i : i + width] for i in range(0, len(text), width))]
        for name, text in records.items()
    )
    path.write_text("".join(f"{line}\n" for record in lines for line in record))
    return path


def bed(path, intervals):
    lines = "".join(f"{name}\t{a}\t{b}\t.\t0\t{strand}\n" for name, a, b, strand in intervals)
    path.write_bytes(gzip.compress(lines.encode()))
    return path


def spelled(corpus):
    tokens, roles = view_of(corpus).roles.tokens, view_of(corpus).roles
    return ["".join(tokens[i] for i in row["input_ids"] if not roles.tags[i]) for row in corpus]


def places(corpus):
    return [(row["record"], row["start"], row["end"], row.get("strand", "+")) for row in corpus]


def plain_windows(text, start, end, strand, window, stride, frame):
    "The windows of one interval, found by walking along its strand."
    in_gap = {i for gap in re.finditer("[Nn]{10,}", text) for i in range(*gap.span())}
    stretches = [[]]
    for depth, i in enumerate(range(start, end)[:: -1 if strand == "-" else 1]):
        if i in in_gap or i >= len(text):
            stretches.append([])
        elif stretches[-1] or depth % frame == 0:
            stretches[-1].append(i)
    for stretch in stretches:
        for at in range(0, len(stretch), stride):
            yield min(stretch[at : at + window]), max(stretch[at : at + window]) + 1
            if at + window >= len(stretch):
                break


@pytest.mark.parametrize("seed", range(60))
def test_windows_are_those_of_a_plain_walk(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    if seed % 2:  # records come in pieces, and gaps lie across steps
        blocks, size = File.blocks, rng.randint(20, 50)

        def small(file, encoding, limit, n=size, wrap=False):
            return blocks(file, encoding, limit, n, wrap)

        monkeypatch.setattr(File, "blocks", small)
        monkeypatch.setattr(windows, "STEP", 16)

    def stretch():
        letters = rng.choice(["ACGT", "ACGT", "acgt", "N", "Nn"])
        return "".join(rng.choices(letters, k=rng.randint(1, 25)))

    records = {f"c{i}": "".join(stretch() for _ in range(rng.randint(0, 12))) for i in range(5)}
    records["last"] = "ACGTACGTAC"
    tokenizer, frame = rng.choice([(BASES, 1), (BPE, 1), (sk.CodonTokenizer(), 3)])
    window, stride = frame * rng.randint(1, 12), frame * rng.randint(1, 12)
    options = {"window": window, "stride": stride, "both_strands": frame == 1 and seed % 3 == 0}
    intervals = [(name, 0, len(text), "+") for name, text in records.items()]
    if rng.random() < 0.6:
        starts = [(name, rng.randint(0, len(records[name]))) for name in [*records] * 3]
        intervals = [(name, a, a + rng.randint(0, 90), rng.choice("+-")) for name, a in starts]
        intervals.append(("last", 0, 10, "-"))
        options["regions"] = bed(tmp_path / "r.bed.gz", intervals)
    path = fasta(tmp_path / "g.fa", records, rng.choice([7, 60, 10**6]))
    with warnings.catch_warnings(action="ignore"):
        corpus = sk.Corpus.build(path, tokenizer, **options)

    cut = [
        (name, a, b, side)
        for name, *interval, strand in intervals
        for a, b in plain_windows(records[name], *interval, strand, window, stride, frame)
        for side in ("+-" if options["both_strands"] else strand)
    ]
    assert sorted(places(corpus)) == sorted(place for place in cut if place[2] - place[1] >= frame)
    for (name, a, b, strand), row in zip(places(corpus), corpus, strict=True):
        text = records[name][a:b].upper()
        text = reverse_complement(text) if strand == "-" else text
        assert row["input_ids"] == tokenizer.encode(text[: len(text) // frame * frame])
        assert row["id"] == f"{name}:{a}-{b}" + "(-)" * (strand == "-")
    report = corpus.report
    assert (report.records, report.windows, report.rows) == (6, len(cut), len(corpus))
    if "regions" not in options:  # every base is in a window or is counted
        covered = {(name, i) for name, a, b, _ in cut for i in range(a, b)}
        left_out = sum(report.counts.get(key, 0) for key in ("assembly_gap", "between_windows"))
        assert len(covered) + left_out == sum(map(len, records.values()))
    elif frame == 1:
        inside = {(n, i) for n, a, b, _ in intervals for i in range(a, min(b, len(records[n])))}
        outside = report.counts.get("outside_regions", 0)
        assert len(inside) + outside == sum(map(len, records.values()))


@pytest.mark.parametrize("width", [6000, 10**9])
def test_a_long_record_is_never_in_memory(width, tmp_path):
    path = fasta(tmp_path / "g.fa", {"chr1": "ACGT" * 20_000_000}, width)
    regions = bed(tmp_path / "r.bed", [("chr1", 79_999_990, 80_000_000, "+")])
    sk.Corpus.build(fasta(tmp_path / "small.fa", {"a": "ACGT"}), BASES, window=2)
    tracemalloc.start()
    try:
        corpus = sk.Corpus.build(path, BASES, window=8, regions=regions)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert spelled(corpus) == ["GTACGTAC", "GT"] and peak < 70e6


def test_regions_name_what_does_not_fit(tmp_path):
    path = fasta(tmp_path / "g.fa", {"1": "ACGTAC", "MT": "GGCC", "NC_1.2": "AAAA"})

    def build(*intervals):
        return sk.Corpus.build(path, BASES, regions=bed(tmp_path / "r.bed", intervals))

    for theirs, ours in {"chrM": "MT", "NC_1": "NC_1.2"}.items():
        with pytest.raises(ValueError, match=f"says '{theirs}' where the source says '{ours}'"):
            build(("1", 0, 2, "+"), (theirs, 0, 2, "+"))
    with pytest.raises(ValueError, match="says 'chr1' where the source says '1'"):
        build(("chr1", 0, 2, "+"))
    with pytest.raises(ValueError, match=r"\['I'\].*\['1', 'MT', 'NC_1.2'\]"):
        build(("I", 0, 2, "+"))
    with pytest.warns(UserWarning, match=r"past their record's end: 2.*source lacks: 1"):
        corpus = build(("1", 3, 9, "-"), ("1", 7, 9, "+"), ("1", 2, 2, "+"), ("X", 0, 2, "+"))
    assert spelled(corpus) == ["GTA"] and corpus.report.counts["empty_region"] == 1
    with pytest.raises(ValueError, match=r"no base is left.*past their record's end"):
        build(("1", 7, 9, "+"))


def test_columns_follow_their_windows():
    columns = {"id": ["a", "b"], "sequence": ["AAC CG\u00a0T", "1 GGA"], "start": [7, 8]}
    columns |= {
        "exon": ["001111", "100"],
        "depth": [[1, 2, 3, 4, 5, 6], None],
        "kind": ["x", "abc"],
    }
    corpus = sk.Corpus.build(Dataset.from_dict(columns), BASES, window=4, both_strands=True)
    assert spelled(corpus) == ["AACC", "GGTT", "GT", "AC", "GGA", "TCC"]
    assert corpus.column("exon") == ["0011", "1100", "11", "11", "100", "001"]
    assert corpus.column("depth") == [[1, 2, 3, 4], [4, 3, 2, 1], [5, 6], [6, 5], None, None]
    assert corpus.column("kind") == [*"xxxx", "abc", "abc"]
    assert corpus.column("start") == [0, 0, 4, 4, 0, 0]
    assert corpus.column("source_start") == [7, 7, 7, 7, 8, 8]
    later = Dataset.from_dict(columns | {"exon": ["001111", "10"]})
    with pytest.raises(ValueError, match="'b' has 3 letters but 2 values in 'exon'"):
        sk.Corpus.build([Dataset.from_dict(columns), later], BASES, window=4)


@pytest.mark.parametrize("cell", ["0.5, 1.5, 2.5", "0.5 1.5 2.5", "[0.5,1.5,2.5]"])
@pytest.mark.parametrize(
    ("window", "expected"),
    [(None, [[0.5, 1.5, 2.5], [2.5, 1.5, 0.5]]), (2, [[0.5, 1.5], [1.5, 0.5], [2.5], [2.5]])],
)
def test_numbers_written_as_text_follow_their_bases(cell, window, expected):
    table = Dataset.from_dict({"sequence": ["ACG"], "depth": [cell], "note": ["soil, wet"]})
    corpus = sk.Corpus.build(table, BASES, window=window, both_strands=True)
    (batch,) = sk.LabelLoader(corpus, token_labels="depth", shuffle=False)
    assert [row[row != -100].tolist() for row in batch["labels"]] == expected
    assert set(corpus.column("note")) == {"soil, wet"}


def test_both_strands_of_whole_records(tmp_path):
    path = fasta(tmp_path / "g.fa", {"a": "AAC" + "N" * 10, "b": "", "c": "GT"})
    corpus = sk.Corpus.build(path, BPE, both_strands=True)
    assert spelled(corpus) == ["AAC" + "N" * 10, "N" * 10 + "GTT", "GT", "AC"]
    assert corpus.column("id") == [*"aacc"] and corpus.report.counts["empty"] == 1
    assert places(corpus)[:2] == [("a", 0, 13, "+"), ("a", 0, 13, "-")]


def test_a_protein_has_no_gaps_or_strands(tmp_path):
    path, tokenizer = fasta(tmp_path / "p.fa", {"p": "MK" + "N" * 12}), sk.ProteinTokenizer()
    assert spelled(sk.Corpus.build(path, tokenizer, window=12)) == ["MK" + "N" * 10, "NN"]
    for options in ({"both_strands": True}, {"regions": bed(tmp_path / "r", [("p", 0, 2, "-")])}):
        with pytest.raises(ValueError, match="needs a DNA or RNA tokenizer"):
            sk.Corpus.build(path, tokenizer, **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("ATGATG", {"window": 4}, "multiples of 3"),
        ("ATGATG", {"window": 6, "stride": 1}, "multiples of 3"),
        ("ATGATG", {"both_strands": True}, "not its codons"),
        ("ATGATG", {"stride": 3}, "give window too"),
        ("ATGATG", {"window": 0}, "at least 1"),
        ("ATG<x>ATG", {"window": 3}, "'g' holds '<'"),
        ("N" * 12, {"window": 3}, "no base is left.*assembly gaps"),
        ("ATGATG", {"prefix": "species"}, "one of the columns"),
    ],
)
def test_refusals(text, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sk.Corpus.build(fasta(tmp_path / "g.fa", {"g": text}), sk.CodonTokenizer(), **options)


def test_rows_can_tell_their_file(tmp_path):
    paths = [str(fasta(tmp_path / name, {"chr1": "ACGT"})) for name in ("a.fa", "b.fa")]
    plain, told = (sk.Corpus.build(paths, BASES, keep_file=keep) for keep in (False, True))
    assert [*plain[0]] == ["input_ids", "id", "description"] and told.column("file") == paths
    assert view_of(plain).digest == view_of(told).digest
    assert sk.Corpus.build(paths, BASES, window=4).column("file") == paths


def test_a_store_is_rebuilt_when_an_option_changes(tmp_path):
    path, regions = fasta(tmp_path / "g.fa", {"g": "ACGTACGT"}), tmp_path / "r.bed"

    def recipe(**options):
        corpus = sk.Corpus.build(path, BASES, path=tmp_path / "store", **options)
        assert [*corpus] == [*sk.Corpus.build(path, BASES, **options)]
        return view_of(corpus).store.origin.recipe

    choices = [{}, {"window": 4}, {"window": 4, "stride": 2}, {"both_strands": True}]
    choices += [{"prefix": "id"}, {"prefix": "description"}, {"keep_file": True}]
    recipes = [recipe(**options) for options in choices]
    recipes += [recipe(regions=bed(regions, [("g", 0, 4, strand)])) for strand in "+-"]
    assert len({*recipes}) == len(recipes)
    assert recipe(regions=bed(regions, [("g", 0, 4, "-")])) == recipes[-1]
    assert recipe(window=4, stride=4) == recipes[1]


@pytest.mark.parametrize(
    "make",
    [
        sk.ProteinTokenizer,
        sk.ProteinTokenizer.esm2,
        sk.FM4BioTokenizer,
        sk.CodonTokenizer,
        sk.NucleotideTokenizer,
        sk.NucleotideTokenizer.nucleotide_transformer,
        sk.NucleotideTokenizer.dnabert,
        lambda: BPE,
    ],
)
def test_tags(make, tmp_path):
    tokenizer, species = make(), ["yeast", "A", " E. coli K-12", "<yeast>"]
    table, size = (
        Dataset.from_dict({"sequence": ["ACGGTA"] * 4, "species": species}),
        len(tokenizer),
    )
    with warnings.catch_warnings(action="ignore"):
        plain = sk.Corpus.build(table, tokenizer)
        builds = [
            sk.Corpus.build(table, tokenizer, prefix="species", path=tmp_path / "s") for _ in "12"
        ]
        turned = sk.Corpus.build(table.select([3, 2, 1]), tokenizer, prefix="species")
        again = sk.Corpus.build(table.select([0]), turned.tokenizer, prefix="species")
    assert len(tokenizer) == size and again.tokenizer is turned.tokenizer
    for corpus in [*builds, sk.Corpus.open(tmp_path / "s")]:
        roles, before = view_of(corpus).roles, view_of(plain).roles
        assert corpus.tokenizer.get_vocab() == turned.tokenizer.get_vocab()
        assert roles.tokens[size:] == ["<A>", "<E. coli K-12>", "<yeast>"]
        assert (roles.prefix, before.prefix) == (1, 0) and roles.tags[size:].all()
        assert not roles.maskable[size:].any() and roles.pool.tolist() == before.pool.tolist()
        assert (roles.declared.table is None) == (before.declared.table is None)
        for row, tag in zip(corpus, [2, 0, 1, 2], strict=True):
            assert row["input_ids"].pop(len(roles.head)) == size + tag
            assert row["input_ids"] == plain[0]["input_ids"]


def test_tags_beyond_one_byte_and_those_of_the_vocabulary():
    tokenizer = foreign()
    tokenizer.add_tokens(["[7]", "8"], special_tokens=True)
    table = Dataset.from_dict({"sequence": ["ACGT"] * 300, "taxon": range(10, 310)})
    corpus = sk.Corpus.build(
        table.add_item({"sequence": "AC", "taxon": 7}), tokenizer, prefix="taxon"
    )
    tags = corpus.tokenizer.convert_ids_to_tokens([row["input_ids"][0] for row in corpus])
    assert tags == [*(f"<{taxon}>" for taxon in range(10, 310)), "[7]"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", None], "record '1' has no species"),
        (["a", " "], "record '1' has no species"),
        (["NA", "a"], "record '0' has no species"),
        ([1.0, float("nan")], "record '1' has no species"),
        (["a", "mask"], "<mask>, which has another use"),
        (["a", "eos"], "<eos>, which has another use"),
        ([[1], [2]], "a column of names"),
    ],
)
def test_bad_tags(values, message):
    table = Dataset.from_dict({"sequence": ["MKV", "MKW"], "species": values})
    with pytest.raises(ValueError, match=message):
        sk.Corpus.build(table, sk.ProteinTokenizer.esm2(), prefix="species")


def test_the_command_line_makes_room_for_tags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer, rng = sk.NucleotideTokenizer(), random.Random(0)
    genome = {name: "".join(rng.choices("ACGT", k=800)) for name in ("a", "b")}
    fasta(tmp_path / "g.fa", genome)
    bed(tmp_path / "r.bed", [(name, 0, 600, "-") for name in genome])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    ids = {"pad_token_id": tokenizer.pad_token_id, "mask_token_id": tokenizer.mask_token_id}
    config = EsmConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes, **ids)
    EsmForMaskedLM(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    flags = "--window 20 --stride 30 --regions r.bed --both-strands --prefix record --keep-file"
    assert _main(f"build g.fa --out store --tokenizer model {flags}".split()) == 0
    assert places(sk.Corpus.open("store"))[1:3] == [("a", 580, 600, "+"), ("a", 550, 570, "-")]
    assert _main(["train", "store", "--model", "model", "--out", "run", "--steps", "1"]) == 0
    assert EsmForMaskedLM.from_pretrained("run").config.vocab_size == len(tokenizer) + 2
