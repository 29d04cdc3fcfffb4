"`python -m seqkit score` and `embed`, on tables as people save them."

import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers import sharp, tiny_esm
from scipy.stats import spearmanr

import seqkit as sk
from seqkit.__main__ import _main

ESM, WILD = sk.ProteinTokenizer.esm2(), "MKVLAGHWQ"
MODEL = sharp(tiny_esm(ESM))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in [("masked", MODEL), ("bare", MODEL.esm)]:
        model.save_pretrained(folder / name)
        ESM.save_pretrained(folder / name)
    return folder


@pytest.fixture
def run(saved, tmp_path, monkeypatch, capsys):
    "Runs a command in an empty folder, and returns what it printed."
    monkeypatch.chdir(tmp_path)
    Path("wild.fa").write_text(f">wild\n{WILD}\n")

    def run(line, status=0, model="masked"):
        wild = ["--sequence", "wild.fa"] * (line.startswith("score") and "--sequence" not in line)
        code = _main([*line.split(), *wild, "--model", str(saved / model)])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture(scope="module")
def scores():
    return sk.score_variants(MODEL, ESM, WILD, ["K2R", "A5G", "K2R:A5G"])


@pytest.mark.parametrize(
    ("delimiter", "end", "encoding", "point"),
    [
        (",", "\n", "utf-8", "."),
        (";", "\r\n", "utf-8-sig", ","),
        ("\t", "\r\n", "utf-16", "."),
        (",", "\r", "cp1252", "."),
    ],
)
def test_a_table_comes_back_as_it_was_typed(run, scores, delimiter, end, encoding, point):
    lines = [
        ("Plate 3 at 37 °C", None),
        ("", None),
        ("well|Mutant|fit|note", "score"),
        ('007| K2R |-0.50|"two\nlines"', f"{scores[0]:.6f}"),
        ("# a remark", None),
        ("1e5|a5g|1.10|NA", f"{scores[1]:.6f}"),
        ("009|K2R:A5G|2.0|-", f"{scores[2]:.6f}"),
        ("010|WT|n d|", "0.000000"),
        ("011|A5*|0.1|", ""),
        ("012||0.2|blank", ""),
    ]

    def saved(rows):
        text = "".join(row + end for row in rows)
        return text.replace("|", delimiter).replace(".", point).encode(encoding)

    Path("in.txt").write_bytes(saved(line for line, _ in lines))
    flags = "--encoding cp1252" * (encoding == "cp1252")
    printed = run(f"score in.txt --measured FIT --out out.txt {flags}")
    expected = saved(line if new is None else f"{line}|{new}" for line, new in lines)
    assert Path("out.txt").read_bytes() == expected
    assert f"Spearman {spearmanr(scores, [0, 1, 2]).statistic:.3f} over 3 variants (3 " in printed
    assert "4 of 6 rows scored" in printed


def test_text_stays_text_and_the_name_sets_the_format(run, scores):
    text = 'change\tnote\tx\nK25R\t=1+1\t-3\nA28G\t"5 prime\t@a\nWT\n'
    Path("in.tsv.gz").write_bytes(gzip.compress(text.encode()))
    run(f"score in.tsv.gz --column change --sequence {WILD} --offset 24 --name=+s --out o.csv.gz")
    with gzip.open("o.csv.gz", "rt") as file:
        assert list(csv.reader(file)) == [
            ["change", "note", "x", "'+s"],
            ["K25R", "'=1+1", "-3", f"{scores[0]:.6f}"],
            ["A28G", '"5 prime', "'@a", f"{scores[1]:.6f}"],
            ["WT", "", "", "0.000000"],
        ]


def test_a_workbook_keeps_everything_else(run, scores):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("R&D")
    rows = [["Title"], [], [None, "variant", "fit", "twice"], ["007", "K2R", 0.5, "=C4*2"]]
    for row in [*rows, [8, "A5G", 1, "=C5*2"]]:
        sheet.append(row)
    sheet["E4"].font = sheet["G4"].font = sheet["B3"].font = openpyxl.styles.Font(bold=True)
    book.save("in.xlsx")
    assert "over 2 variants" in run("score in.xlsx --measured fit --name==s --out out.xlsx")
    new = openpyxl.load_workbook("out.xlsx")["R&D"]
    assert [row[:4] for row in new.values] == [row[:4] for row in sheet.values]
    assert [cell.value for cell in new["E"]] == [None, None, "=s", *scores[:2].round(6)]
    assert new["E3"].data_type == "s" and new["B3"].font.bold
    with zipfile.ZipFile("in.xlsx") as old, zipfile.ZipFile("out.xlsx") as out:
        changed = [name for name in old.namelist() if old.read(name) != out.read(name)]
    assert changed == ["xl/worksheets/sheet2.xml"]
    run("score out.xlsx --out out.csv")
    assert f"007,K2R,0.5,,{scores[0]:.6f},{scores[0]:.6f}" in Path("out.csv").read_text()


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("mutant\nK2R\n", "--out ./in.csv", "write over the input"),
        ("mutant\nK2R\n", "--out link.csv", "write over the input"),
        ("mutant\nK2R\n", "--out wild.fa", "write over the input"),
        ("mutant\nK2R\n", "--out o.xlsx", "cannot be written"),
        ("mutant\nK2R\n", "--out o.csv --measured fit", "no columns called fit"),
        ("mutant\nK2R\n", "--out o.csv --sequence absent.fa", "absent.fa"),
        ("mutant\nK3R\nA6G\n", "--out o.csv", "offset=2 would fit"),
        ("mutant,score\nK2R,1\n", "--out o.csv", "another --name"),
        ("mutant,variant\nK2R,1\n", "--out o.csv", "--column can name one"),
        ("mutant,x\nK2R,A5G,1\n", "--out o.csv", "row 2, has more cells"),
        ('mutant,x\nK2R,"1\nA5G,2\n', "--out o.csv", "unclosed quote"),
        ("K2R,1\n", "--out o.csv", "add a header row"),
        ("", "--out o.csv", "add a header row"),
    ],
)
def test_a_refusal_loses_nothing(run, text, line, message):
    Path("in.csv").write_text(text)
    Path("link.csv").symlink_to("in.csv")
    Path("o.csv").write_text("old")
    assert message in run(f"score in.csv {line}", status=1)
    assert Path("in.csv").read_text() == text and Path("o.csv").read_text() == "old"


def test_a_model_without_its_head_embeds_but_does_not_score(run):
    Path("in.csv").write_text("mutant\nK2R\n")
    assert "lacks the weights lm_head" in run("score in.csv --out o.csv", status=1, model="bare")
    assert "1 vectors of 16" in run("embed wild.fa --out o.npz", model="bare")


def test_vectors_come_with_their_ids(run):
    Path("in.csv").write_text('id,sequence\n=a,MKVLAGHWQ\nempty,\n"b,1",GA\n')
    corpus = sk.Corpus.build("in.csv", ESM, path="store")
    means, tokens = sk.embed(MODEL, corpus), sk.embed(MODEL, corpus, pool=None, layer=1)
    run("embed in.csv --out v.npz")
    with np.load("v.npz") as file:
        assert file["ids"].tolist() == ["=a", "b,1"] and np.allclose(file["vectors"], means)
    run("embed store --pool none --layer 1 --out v.npy")
    assert np.allclose(np.load("v.npy"), tokens)
    assert Path("v.ids.csv").read_text() == 'id,length\n\'=a,11\n"b,1",4\n'
    run("embed in.csv --out v.tsv")
    header, *rows = (line.split("\t") for line in Path("v.tsv").read_text().splitlines())
    assert header[:2] == ["id", "x0"] and [row[0] for row in rows] == ["'=a", "b,1"]
    assert np.allclose(np.array([row[1:] for row in rows], np.float32), means)
    run("embed in.csv --pool none --out v.csv")
    assert Path("v.csv").read_text().splitlines()[-1].startswith('"b,1",3,')
    assert not list(Path().glob(".*.v.*"))
    assert "write over the input" in run("embed in.csv --out in.csv", status=1)
    assert "must end in" in run("embed in.csv --out vectors", status=1)
