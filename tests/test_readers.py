"Files as people have them give the same rows as clean ones; bad ones name their cause."

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tracemalloc
from pathlib import Path

import fsspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from Bio import bgzf
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

import seqkit as sk

ROWS = [("a", "MKVLAGHWQR"), ("é|2", "NA"), ("a", "CASS|GILG")]
FASTA = b">a\nMKVLAGHWQR\n>b\nCASSLAPG\n"


def zstd(data):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", format="zst", threads=0) as file:
        file.write(data)
    return buffer.getvalue()


def bgzip(data):
    buffer = io.BytesIO()
    buffer.close = lambda: None
    with bgzf.BgzfWriter(fileobj=buffer) as file:
        file.write(data)
    return buffer.getvalue()


PACKERS = {
    "none": bytes,
    "gzip": gzip.compress,
    "members": lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:]),
    "bgzip": bgzip,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd,
}


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(data, name="input", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return sk.read_sequences(tmp_path / name, **options).to_list()

    return read


def pairs(rows):
    return [(row["id"], row["sequence"]) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff>a\r\nMKVLA\r\nGHWQR\r\n\r\n>é|2 café\r\nNA\r\n>a\r\nCASS|GILG",
        ">a\rMKVLAGHWQR\r>é|2\rNA\r>a\rCASS|GILG\r",
        "My sequences, v2\n; note\n> a\tx>y\n;in\nMKVLAGHWQR\n# more\n"
        "  >é|2\n NA \n\ufeff>a\nCASS|\nGILG\n",
        ">a\n   1 MKVLA\u00a0GHWQR 10\n>é|2\n1NA\n>a\nCASS | GILG\n",
        "# run 3\n@a\nMKVLA\nGHWQR\n+a\n@IIII\n+IIII\n\n"
        "@é|2 x\nNA\n+\nII\n@a\nCASS|GILG\n+\nIIIIIIIII\n\n",
        'id,Sequence\na,"MKVLA\nGHWQR"\né|2, NA\n,\na,CASS|GILG\n',
        "sep=;\nScreen 4;;\nDate;today;\n\nSeq;ID;note\nMKVLAGHWQR;a;1,5\n"
        "NA;é|2;x,y,z\nCASS|GILG;a;\n",
        "#id\ttext\t\n# comment, with, commas\na\tMKVLAGHWQR\t\né|2\tNA\n"
        "#id\ttext\t\na\tCASS|GILG\t\t\n",
        "\n".join(json.dumps({"ID": name, "seq": text}) for name, text in ROWS) + "\n\n",
    ],
)
def test_untidy_files(read, text):
    assert pairs(read(text)) == ROWS


@pytest.mark.parametrize("header", ["", "sequence\n", "Peptides\n"])
def test_peptides_stay_text_and_bars_are_no_delimiter(read, header):
    texts = ["NA", "NULL", "INF", "A|B|C", "NAN"]
    assert [row["sequence"] for row in read(header + "\n".join(texts))] == texts


@st.composite
def files(draw):
    "Random records, and the bytes of a random way of saving them."
    name = st.text("abé|_.9", min_size=1, max_size=6).map("n".__add__)
    text = st.sampled_from(["NA", "NULL", "INF"]) | st.text(
        "ACDEFGHIKLMNPQRSTVWY", min_size=1, max_size=90
    )
    rows = draw(st.lists(st.tuples(name, text), min_size=1, max_size=8))
    form = draw(st.sampled_from(["fasta", "fastq", ",", ";", "\t", "jsonl", "xlsx", "parquet"]))
    heading, width = (
        draw(st.sampled_from(["sequence", "Seq", "text", "AA sequence"])),
        draw(st.integers(1, 70)),
    )
    grid = [["Plate 1"], []] * draw(st.integers(0, 1)) + [["id", heading, "note"]]
    grid += [[*row, draw(st.text('a,;\t" ', max_size=4))] for row in rows]
    if form == "xlsx":
        data = workbook(first=grid)
    elif form == "parquet":
        data = parquet(**dict(zip(["id", heading], zip(*rows, strict=True), strict=True)))
    else:
        out = io.StringIO()
        for name, text in rows:
            wrapped = "\n".join(text[i : i + width] for i in range(0, len(text), width))
            record = {
                "fasta": f">{name} about\n{wrapped}\n" + draw(st.sampled_from(["", "\n", ";c\n"])),
                "fastq": f"@{name}\n{wrapped}\n+\n{'@' * len(text)}\n",
                "jsonl": json.dumps({"id": name, heading: text}) + "\n",
            }
            out.write(record.get(form, ""))
        if len(form) == 1:
            csv.writer(out, delimiter=form, lineterminator="\n").writerows(grid)
        ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
        data = (
            out.getvalue()
            .replace("\n", ending)
            .encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))
        )
    extension = draw(st.sampled_from(["", ".fa", ".csv", ".gz", ".xlsx"]))
    return rows, PACKERS[draw(st.sampled_from(list(PACKERS)))](data), "file" + extension


@settings(max_examples=400)
@given(files())
def test_random_records_in_random_forms(read, file):
    rows, data, name = file
    assert pairs(read(data, name)) == rows


def test_other_columns_stay_with_their_rows(tmp_path):
    (tmp_path / "1.csv").write_text("a,b,kd,species\nMK,GG,1,human\n,,2,none\nW,,3,rat\n")
    (tmp_path / "2.jsonl").write_text('{"a": "HH", "b": "L", "kd": 0.5, "tags": ["x"]}\n')
    corpus = sk.Corpus.build(tmp_path, sk.ProteinTokenizer(), column=["a", "b"])
    assert [corpus.tokenizer.decode(ids[1:-1]) for ids in corpus.column("input_ids")] == [
        "M K | G G",
        "W |",
        "H H | L",
    ]
    assert corpus.column("kd") == [1, 3, 0.5] and corpus.column("species") == ["human", "rat", None]
    assert corpus[2]["tags"] == ["x"] and corpus.report.examples["empty"] == ["1"]


def test_every_kind_of_source(tmp_path):
    (tmp_path / "in/.git").mkdir(parents=True)
    for name, data in {
        "x[1].fa": FASTA[:14],
        "y.fa": FASTA[14:],
        "README": b"Hi.",
        ".git/z": b"\0",
    }.items():
        (tmp_path / "in" / name).write_bytes(data)
    with fsspec.open("memory://bucket/all.gz", "wb") as file:
        file.write(gzip.compress(FASTA))
    table = Dataset.from_dict({"name": ["b", "a"], "seq": ["CASSLAPG", "MKVLAGHWQR"]}).select(
        [1, 0]
    )
    listed = [tmp_path / "in/x[1].fa", f"file://{tmp_path}/in/y.fa"]
    for source in (
        tmp_path / "in",
        f"{tmp_path}/in/*.fa",
        listed,
        "memory://bucket/*",
        table,
        table.to_iterable_dataset(),
    ):
        assert pairs(sk.read_sequences(source)) == [("a", "MKVLAGHWQR"), ("b", "CASSLAPG")]
    for source in ([], DatasetDict(train=table), table.select([]), 7):
        with pytest.raises(ValueError):
            sk.read_sequences(source)
    with pytest.raises(FileNotFoundError, match="fastq"):
        sk.read_sequences(tmp_path / "in/*.fastq")


def test_sheets(read):
    notes, first = [["Made on Monday"]], [["id", "seq", "n"], [1, "MKV", 2.5]]
    assert read(workbook(notes=notes, a=first)) == [{"id": "1", "sequence": "MKV", "n": 2.5}]
    both = workbook(a=first, b=[["seq"], ["GG"]])
    assert read(both, sheet="b")[0]["sequence"] == "GG"
    with pytest.raises(ValueError, match="set sheet="):
        read(both)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(read, encoding):
    data = ">a\nMKV\n>é\nGG\n".encode(encoding)
    with pytest.raises(ValueError, match=r"input, line [13].*encoding="):
        read(data)
    assert pairs(read(data, encoding=encoding)) == [("a", "MKV"), ("é", "GG")]


@pytest.mark.parametrize("packer", list(PACKERS)[1:])
def test_an_archive_cut_anywhere_is_refused(read, packer):
    data = PACKERS[packer](FASTA * 3)
    whole_member = len(gzip.compress(FASTA[:5]))  # plain gzip cannot tell that more should follow
    for size in set(range(20, len(data))) - {whole_member}:
        with pytest.raises(ValueError, match="truncated or damaged"):
            read(data[:size])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b"\n \n"), "is empty"),
        (b"id,sequence\n", "no sequences"),
        (b">a\n>b\n", "no sequences"),
        (b"\n<!DOCTYPE html><html>\n>a\n", "web page"),
        (bytes(range(256)), "binary"),
        (b">a\nMKV\n" + bytes(99), "line 3.*binary"),
        (b">Cluster 0\n0\t1089aa, >a... *\n", "CD-HIT"),
        (b"LOCUS       NC_005816\n", "GenBank"),
        (b"MKVLAGHWQRMKVLAGHWQRMKVLAG\n>b\nGG\n", "before its first"),
        (b"id,seq\na,MKV\nb,GG,3\n", "line 3, has 3 cells"),
        (b"gene,species\nabc1,human\n", "no column.*'gene', 'species'"),
        (b"seq,sequence\nMK,GG\n", "several.*'seq', 'sequence'"),
        (b"sequence,sequence\nMKVLAGHWQ,GGSGGSGGS\n", "several"),
        (b'[{"sequence": "MKV"}]', "JSON Lines"),
        (b"@r\nACGT\n+\nIII", "FASTQ"),
        (parquet(sequence=["MKV"])[:-9], "truncated"),
        (parquet(sequence=[1]), "not text"),
        (workbook(a=[["seq"], ["MKV"]])[:-99], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_and_the_cause(read, data, message):
    with pytest.raises(ValueError, match=f"input.*{message}"):
        read(data)


@pytest.mark.parametrize(
    ("start", "line"), [(">big\n", "A"), (">big\n", "ACGT\n"), ("", "A"), ("id,seq\nbig,", "A")]
)
def test_an_overlong_record_is_refused_in_bounded_memory(read, start, line):
    data = gzip.compress(start.encode()) + gzip.compress(line.encode() * 2**20) * 200
    read(FASTA)  # compile first
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="max_record_length"):
            read(data, max_record_length=1000)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_limit_is_on_the_sequence(read):
    assert len(read(FASTA, max_record_length=10)) == 2
    with pytest.raises(ValueError, match="'a' is longer than 9"):
        read(FASTA, max_record_length=9)


FORMATS = Path(os.environ.get("SEQKIT_FORMATS", ""))


@pytest.mark.skipif(not FORMATS.name, reason="set SEQKIT_FORMATS to a folder of public test files")
def test_files_from_public_repositories(quiet):
    for name, expected in json.loads((FORMATS / "expected.json").read_text()).items():
        if name.endswith(".clstr"):
            with pytest.raises(ValueError, match="not sequences"):
                sk.read_sequences(FORMATS / name)
            continue
        rows = sk.read_sequences(FORMATS / name)
        assert (len(rows), rows[0]["id"]) == (expected["records"], expected["first_id"]), name
        assert sum(map(len, rows["sequence"])) == expected["total_residues"], name
        corpus = sk.Corpus.build(FORMATS / name, sk.ProteinTokenizer())
        assert (corpus.lengths - 2).sum() == expected["letters"], name
