"Files as people have them give the same rows as clean ones; bad ones name their cause."

import bz2
import csv
import gzip
import http.server
import io
import json
import lzma
import os
import struct
import threading
import tracemalloc
import warnings
import zipfile
from functools import partial
from pathlib import Path

import fsspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from Bio import SeqIO, bgzf
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

import seqkit as sk
from seqkit.readers import Reader

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(left out|skipped|rows without|sequences that may)"
)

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


def archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.fixture
def reader(tmp_path):
    def reader(data, name="input", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return Reader(tmp_path / name, **options)

    return reader


def sequences(reader):
    return [text for _, table in reader.read() for text in table["sequence"].to_pylist()]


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


@settings(max_examples=200)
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
        (b"LOCUS       NC_005816\n", "not valid genbank"),
        (b"a.fa".ljust(257, b"\0") + b"ustar", "tar archive"),
        (b'[{"a":' * 10**5, "not valid JSON"),
        (b"@HD\tVN:1.6\n", "SAM"),
        (b"MKT\n>a\nGAV\n", "line 1, has a sequence before"),
        (b"; note\nacgt\n>a\nGAV\n", "line 2, has a sequence before"),
        (b"#3,2\t1,1\n>a\nMKVL\n", r"chains of \[3, 2\].*'a'"),
        (b'id,seq\n"Hot" one,MKV\n', "line 2, has a stray"),
        (b'id\tseq\na\t"MKV\n', "line 2, has a stray or unclosed"),
        (archive({"a.fa": FASTA})[:-9], "damaged"),
        (archive({"README": b"Hi"}), "without sequence files"),
        (archive({"a.fa": FASTA, "b.png": bytes(9)}), "b.png.*binary"),
        (b"MKVLAGHWQRMKVLAGHWQRMKVLAG\n>b\nGG\n", "before its first"),
        (b"id,seq\na,MKV\nb,GG,3\n", "line 3, has 3 cells"),
        (b"gene,species\nabc1,human\n", "no column.*'gene', 'species'"),
        (b"seq,sequence\nMK,GG\n", "several.*'seq', 'sequence'"),
        (b"sequence,sequence\nMKVLAGHWQ,GGSGGSGGS\n", "several"),
        (b'[{"sequence": "MKV"}, 3]', "record 2, is not"),
        (b'[{"sequence": "MKV"}', "not valid JSON"),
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


COMPLEX = "#6,5\t1,1\n>101\t102\nMKTAYIGSHME\n>101\nMKaaTAYI-----\n>102\n------gGSHMEe\n"
BOLTZ = ">A|protein|a.a3m\nMKV\n>B|smiles\nN->[Cu]\n>C|ccd\nSAH\n>D|dna\nACGT\n"
CHAI = ">protein|name=a\nMKV\n>ligand|name=b\nCCO\n>glycan|c\nNAG\n"
A3M = ">q\nMKTA\n>hit\nMKaaT-\n"


@pytest.mark.parametrize(
    ("text", "options", "expected", "counts"),
    [
        (COMPLEX, {}, ["MKTAYI|GSHME", "MKaaTAYI|-----", "------|gGSHMEe"], {}),
        (
            COMPLEX,
            {"aligned": True},
            ["MKTAYI|GSHME", "MKTAYI|-----", "------|GSHME"],
            {"insertions": 2},
        ),
        ("#3\t2\n>101\nMKV\n", {}, ["MKV"], {}),
        (">101\nMKTAYIAK\n\0>hit\nMKS-YIAK\n\0", {}, ["MKTAYIAK", "MKS-YIAK"], {}),
        (A3M, {}, ["MKTA", "MKaaT-"], {}),
        (A3M, {"aligned": True}, ["MKTA", "MKT-"], {"insertions": 1}),
        (A3M, {"aligned": True, "format": "fasta"}, ["MKTA", "MKaaT-"], {}),
        (
            A3M + ">r\nGg\n",
            {"aligned": True, "name": "x.a3m"},
            ["MKTA", "MKT-", "G"],
            {"insertions": 2},
        ),
        (">a\nACgt\n>b\nAC-T\n", {"aligned": True}, ["ACgt", "AC-T"], {}),
        (
            ">ss_pred PSIPRED\nCHH\n>ss_conf\n987\n>ss_predator\nMKV\n",
            {},
            ["MKV"],
            {"not_sequence": 2},
        ),
        (BOLTZ, {}, ["MKV", "ACGT"], {"not_sequence": 2, "mixed_molecules": 1}),
        (CHAI, {}, ["MKV"], {"not_sequence": 2}),
        ("My title\n!a\n>a\n;b\nMK\n!c\n#d\nV\n", {}, ["MKV"], {"comment": 5}),
        (">a\nMdKv\n#aLp\n# note\n#\n", {"keep_hash": True}, ["MdKv#aLp#"], {"comment": 1}),
        ("seq\n#aLp\n# note\n", {"keep_hash": True}, ["#aLp"], {"comment": 1}),
        ("#aLpMdKv\nMdKvLpAa\n", {"keep_hash": True}, ["#aLpMdKv", "MdKvLpAa"], {}),
        ("# run\n@a\nAC\n+\n#I\n", {}, ["AC"], {"comment": 1}),
        (
            '// x\n{"seq": "MKV"}\n{"seq": null}\n',
            {},
            ["MKV", ""],
            {"comment": 1, "no_sequence": 1},
        ),
        (
            "id,seq\na,MKV\nid,seq\nTotal,\n",
            {},
            ["MKV", ""],
            {"repeated_header": 1, "no_sequence": 1},
        ),
        (
            "id,seq\na,nan\nb,NULL\nc,#N/A\nd,NAN\n",
            {},
            ["nan", "NULL", "#N/A", "NAN"],
            {"placeholder": 3},
        ),
        ("h,l\nMK,nan\n,\nW,\n", {"column": ["h", "l"]}, ["MK|nan", "W|"], {"placeholder": 1}),
        (workbook(notes=[["Hi"]], a=[["seq"], ["MKV"]]), {}, ["MKV"], {"skipped_sheet": 1}),
    ],
    ids=lambda _: "",
)
def test_dialects_and_what_they_leave_out(reader, text, options, expected, counts):
    source = reader(text, **options)
    for _ in range(2):  # the counts are those of one reading
        assert sequences(source) == expected
        assert source.findings.counts == counts


def test_one_warning_counts_across_files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"id,seq\n{name}1,MKV\n{name}2,\n{name}3,12\n")
    with pytest.warns(match=r"rows without a sequence: 4 \('a2', 'a3', 'b2'\)") as caught:
        assert len(sk.read_sequences(tmp_path)) == 6
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        sk.read_sequences(sk.sample_path("cds"))


def written(format):
    kind = {"molecule_type": "DNA"}
    records = [
        SeqRecord(Seq(text), name, name, "", annotations=kind)
        for name, text in [("a", "ACGT" * 20), ("b", "GGCA" * 20)]
    ]
    out = io.StringIO()
    SeqIO.write(records, out, format)
    return out.getvalue()


@pytest.mark.parametrize("format", ["genbank", "embl", "stockholm", "clustal"])
def test_biopythons_formats(read, format):
    text, expected = written(format), [("a", "ACGT" * 20), ("b", "GGCA" * 20)]
    assert pairs(read(text)) == pairs(read(text, format=format)) == expected
    assert (
        pairs(read(gzip.compress(("\ufeff\n" + text).replace("\n", "\r\n").encode()))) == expected
    )
    with (
        pytest.raises(ValueError, match=r"input.*(cut short|truncated)"),
        warnings.catch_warnings(action="ignore"),
    ):
        read(text.rstrip()[:-9])
    with pytest.raises(ValueError, match="max_record_length"):
        read(text, max_record_length=79)


def test_swiss_prot_and_two_bit(read):
    entry = (
        "ID   TOY_HUMAN               Reviewed;           6 AA.\nAC   P00001;\n"
        "DT   01-JAN-1990, integrated into UniProtKB/Swiss-Prot.\nDE   RecName: Full=Toy;\n"
        "SQ   SEQUENCE   6 AA;  700 MW;  0000000000000000 CRC64;\n     MKTAYI\n//\n"
    )
    assert pairs(read(entry * 2)) == [("P00001", "MKTAYI")] * 2
    # Eight bases in the code T, C, A, G; one run of N at 0, and one masked run at 6.
    genome = struct.pack("<4IB4sI", 0x1A412743, 0, 1, 0, 4, b"chr1", 25)
    genome += struct.pack("<8I2B", 8, 1, 0, 1, 1, 6, 2, 0, 0b00011011, 0b11100100)
    assert pairs(read(genome)) == pairs(read(gzip.compress(genome))) == [("chr1", "NCAGGAct")]
    with fsspec.open("memory://genomes/toy.2bit", "wb") as file:
        file.write(genome)
    assert sk.read_sequences("memory://genomes/toy.2bit")["sequence"][:] == ["NCAGGAct"]
    for size in range(4, len(genome)):
        with pytest.raises(ValueError, match="input.*truncated" if size > 32 else "input"):
            read(genome[:size])


def test_json_arrays_and_archives(read):
    records = [{"id": name, "sequence": text} for name, text in ROWS]
    assert read(json.dumps(records)) == read(json.dumps(records, indent=2)) == records
    table = b"sequence,target\nMKTAYIAK,1.0\nMKSAYIAK,0.2\n"
    assert read(archive({"table.csv": table}), format="csv") == read(table)
    members = {
        "x/3.xlsx": workbook(a=[["seq"], ["W"]]),
        "x/2.parquet": parquet(seq=["GG"]),
        "x/1.fa.gz": gzip.compress(FASTA),
        "__MACOSX/x/._1.fa.gz": bytes(9),
    }
    with pytest.warns(match="files skipped: 1.*MACOSX"):
        assert [row["id"] for row in read(archive(members))] == ["a", "b", "2", "3"]


def test_quotes_in_tsv(read):
    text = 'name\tseq\n"Hot" protein\tMKV\n"open\tGG\nplain\tW\n"a ""b"""\t"A\nC"\n5" x\tL\n'
    names = ['"Hot" protein', '"open', "plain", 'a "b"', '5" x']
    assert pairs(read(text)) == list(zip(names, ["MKV", "GG", "W", "AC", "L"], strict=True))


def test_with_format_and_column_the_content_decides_nothing(read):
    options = {"format": "csv", "column": "x"}
    assert pairs(read("x\n>a\nMK;V\n", **options)) == [("0", ">a"), ("1", "MK;V")]
    assert pairs(read("LOCUS    1;x\na,b,c;mk\n", **options)) == [("0", "mk")]
    with pytest.raises(ValueError, match="line 3, has 2 cells"):
        read("x\nMKV\nGG,W\n", **options)


def test_a_folder_as_pipelines_leave_it(tmp_path):
    top, other = tmp_path / "top", tmp_path / "other"
    for path in (top / "md5_family.fa", other / "b.fa"):
        path.parent.mkdir()
        path.write_text(f">{path.stem}\nMKV\n")
    (top / "_SUCCESS").touch()
    (top / "linked").symlink_to(other)
    (other / "back").symlink_to(top)
    with pytest.warns(match="files skipped: 2.*_SUCCESS.*linked/back"):
        assert sk.read_sequences(top)["id"][:] == ["b", "md5_family"]


def test_rows_without_ids_are_numbered_through_the_source(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("MKV\nGGS\n")
    source = [tmp_path, Dataset.from_dict({"seq": ["W"]})]
    assert sk.read_sequences(source)["id"][:] == list("01234")
    assert Reader(tmp_path).misread_by_v1() and not Reader(tmp_path / "a").misread_by_v1()


@pytest.mark.parametrize(
    ("sequence", "cells", "expected"),
    [
        ("MKTAYIAKQRQISFVKSH", ["122222222222222200", "NA"], None),
        ("MKTAYI", ["101100", "111111"], None),
        ("MKT|AYI", ["101100", "1010100"], None),
        ("MKT AYI", ["101100", "001100"], None),
        ("MK", ["10", "7"], [10, 7]),
    ],
)
def test_a_digit_for_each_residue_stays_text(read, sequence, cells, expected):
    text = "seq,x\n" + "".join(f"{sequence},{cell}\n" for cell in cells)
    assert [row["x"] for row in read(text)] == (expected or cells)


def test_a_point_beside_decimal_commas_is_not_guessed(read):
    with pytest.warns(match="'reads' stays text, because '1.200' is ambiguous"):
        rows = read("```\nseq;kd;reads;ph\nMKV;0,5;1.200;7.25\nGG;2;3;7\n```\n")
    assert [(row["reads"], row["ph"]) for row in rows] == [("1.200", 7.25), ("3", 7)]
    assert read("seq;reads\nMKV;1.200\n")[0]["reads"] == 1.2


def test_arrows_other_kinds_of_text(tmp_path, read):
    for file in "ab":
        names = pa.array([f"{file}{i}" for i in range(100)])
        kinds = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)
        (tmp_path / file).write_bytes(parquet(seq=["MKV"] * 100, kind=kinds))
    expected = [f"{file}{i}" for file in "ab" for i in range(100)]
    assert sk.read_sequences(tmp_path)["kind"][:] == expected
    assert sk.Corpus.build(tmp_path, sk.ProteinTokenizer()).column("kind") == expected
    view = partial(pa.array, type=pa.string_view())
    data = parquet(accession=[["P1", "P2"]], name=view(["a"]), seq=view(["MKV"]))
    assert read(data) == [{"id": "a", "sequence": "MKV", "accession": ["P1", "P2"], "name": "a"}]
    # Offsets of 32 bits would end a column at 2 GB.
    (tmp_path / "a").write_bytes(parquet(seq=["MKV"], note=["x"], tags=[["y"]]))
    ((_, table),) = Reader(tmp_path / "a").read()
    assert table.schema.types[2:] == [pa.large_string(), pa.large_list(pa.large_string())]


def test_a_web_server_that_sends_only_whole_files(tmp_path):
    (tmp_path / "a.fa").write_text((">a\n" + "MKVLAGHWQR" * 100 + "\n") * 6000)
    (tmp_path / "b.parquet").write_bytes(parquet(seq=["MKV"]))
    (tmp_path / "c.zip").write_bytes(archive({"a.fa": FASTA}))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for name, rows in {"a.fa": 6000, "b.parquet": 1, "c.zip": 2}.items():
                url = f"http://127.0.0.1:{server.server_port}/{name}"
                assert len(sk.read_sequences(url)) == rows
            (tmp_path / "c.zip").write_bytes(FASTA * 2)  # no earlier download is reused
            assert len(sk.read_sequences(url)) == 4
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("text", "misread"),
    [
        *(
            (text, True)
            for text in (
                COMPLEX,
                ">a\nMK\n>b|smiles\nC\n",
                ">a\n!b\nMK\n",
                "MKT\n>a\nG\n",
                "seq,w\nMK,12\n",
            )
        ),
        *(
            (text, False)
            for text in (FASTA, A3M, "; a\n>a\nMK\n", "seq,w\nMK,3\n", "seq,w\nMK,01\n")
        ),
    ],
)
def test_files_that_older_stores_misread(reader, text, misread):
    assert reader(text).misread_by_v1() == misread


def test_the_stamp_names_a_switch_only_when_it_is_on(reader):
    assert reader(FASTA).stamp()[1] == [[], None, "utf-8", None, 300_000_000]
    assert reader(FASTA, aligned=True).stamp()[1] != reader(FASTA, keep_hash=True).stamp()[1]


FORMATS = Path(
    os.environ.get("SEQKIT_FORMATS") or Path(__file__).parents[2] / "shared/data/formats"
)


@pytest.mark.skipif(
    not (os.environ.get("SEQKIT_FORMATS") or FORMATS.exists()),
    reason="set SEQKIT_FORMATS to a folder of public test files",
)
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
