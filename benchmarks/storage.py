"Building and reading stored corpora. Needs about 7 GB in the temporary folder."

import json
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from Bio.SeqIO.FastaIO import SimpleFastaParser
from datasets import Dataset

import seqkit as sk
from benchmarks.batches import ROWS, epoch
from benchmarks.common import Result, drain, seconds


def python(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def probe(*arguments: object) -> dict[str, float]:
    return dict(json.loads(python("-m", "benchmarks.probe", *arguments)))


def fasta_text(table: Dataset, width: int | None) -> bytes:
    lines = (
        f">{row['id']} {row.get('description', '')}\n"
        + "\n".join(textwrap.wrap(row["sequence"], width or 10**9))
        for row in table
    )
    return ("\n".join(lines) + "\n").encode()


def write_copies(path: Path, text: bytes, copies: int) -> Path:
    with path.open("wb") as file:
        file.writelines([text] * copies)
    return path


def build_results(table: Dataset, folder: Path) -> Iterator[Result]:
    source, store, tokenizer = folder / "build.fasta", folder / "built", sk.ProteinTokenizer.esm2()

    def parse() -> None:
        with source.open() as file:
            drain(SimpleFastaParser(file))

    def build() -> None:
        sk.Corpus.build(source, tokenizer, path=store, progress=False)

    def clear() -> None:
        shutil.rmtree(store)

    for name, width in [("unwrapped", None), ("wrapped at 60", 60)]:
        text = fasta_text(table, width)
        size = write_copies(source, text, round(2e8 / len(text))).stat().st_size
        times = seconds({"parse": parse, "build": build, "clear": clear}, 5)
        ratio, speed = times["build"] / times["parse"], size / times["build"] / 1e6
        compared = f"{ratio:.1f} x SimpleFastaParser's time"
        yield Result(f"FASTA, {name}, to a stored corpus", f"{speed:.0f} MB/s", compared)
    runs = []
    for factor in (1, 10):
        runs.append(probe("build", write_copies(source, text, factor * size // len(text)), store))
        clear()
    source.unlink()
    (small, large), growth = runs, runs[1]["MB"] - runs[0]["MB"]
    ratio = large["seconds"] / small["seconds"]
    yield Result(
        "Build time, 0.2 GB and 2 GB",
        f"{small['seconds']:.1f} s, {large['seconds']:.1f} s",
        f"{ratio:.1f} x",
    )
    yield Result(
        "Peak memory, the same", f"{small['MB']:.0f} MB, {large['MB']:.0f} MB", f"{growth:+.0f} MB"
    )


def scale_results(table: Dataset, folder: Path) -> Iterator[Result]:
    source = write_copies(
        folder / "million.fasta", fasta_text(table, None), -(-(10**6) // len(table))
    )
    tokenizer = sk.ProteinTokenizer.esm2()
    with patch("seqkit.corpus.store.SHARD_BYTES", 1):  # a shard for each record batch
        stored = sk.Corpus.build(source, tokenizer, path=folder / "1M", progress=False)
    in_memory = sk.Corpus.build(source, tokenizer, progress=False)
    times = seconds(
        {"stored": epoch(stored, batch_size=ROWS), "memory": epoch(in_memory, batch_size=ROWS)}, 3
    )
    speed = stored.lengths.clip(max=1024).sum() / times["stored"]
    share = times["memory"] / times["stored"]
    name = f"MLMLoader, 1 M rows in {len(list(folder.glob('1M/*.arrow')))} shards, warm"
    yield Result(name, f"{speed / 1e6:.0f} M tokens/s", f"{share:.0%} of in memory")


def storage_results(table: Dataset) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from build_results(table, Path(folder))
        yield from scale_results(table, Path(folder))
