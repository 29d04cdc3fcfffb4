"Clusters, splits, saved views and checksums. Needs about 4 GB in the temporary folder."

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

import seqkit as sk
from benchmarks.common import Result, seconds
from benchmarks.probe import memory
from benchmarks.storage import python
from seqkit.corpus import view_of

Figures = dict[str, float]


def write_inputs(folder: Path, size: int) -> None:
    "A store of random peptides with ids like UniRef's, and a shuffled table of their clusters."
    random, letters = np.random.default_rng(0), np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
    numbers = pc.utf8_lpad(pa.array(np.arange(size)).cast(pa.string()), 8, "0")
    ids = pc.binary_join_element_wise("UniRef90_A0", numbers, "")
    residues = letters[random.integers(20, size=(size, 30), dtype=np.uint8)]
    peptides = pa.Array.from_buffers(pa.binary(30), size, [None, pa.py_buffer(residues)])
    rows = pa.table({"id": ids, "sequence": peptides.cast(pa.string())})
    parquet.write_table(rows, folder / "rows.parquet")
    sk.Corpus.build(
        folder / "rows.parquet", sk.ProteinTokenizer(), path=folder / "store", progress=False
    )
    members = ids.take(random.permutation(size))
    heads = np.maximum.accumulate(np.arange(size) * (random.random(size) < 0.3))
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table({"a": members.take(heads), "b": members}), folder / "table", options)


def mapped(folder: Path) -> sk.Corpus:
    "The store with all its pages mapped and the kernels loaded, so that neither counts as growth."
    sample = sk.Corpus.build(sk.sample_path("proteins"), sk.ProteinTokenizer(), progress=False)
    sample.with_clusters(sk.sample_path("clusters")).split(0.05)
    corpus = sk.Corpus.open(folder / "store")
    for batch in view_of(corpus).store.batches:
        batch.serialize()
    return corpus


def steps_of(steps: dict[str, Callable[[], object]]) -> Figures:
    "Each step's CPU seconds, and its peak memory over what was held before the first."
    figures, before = {}, memory("VmRSS")
    for name, step in steps.items():
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        start = time.process_time()
        step()
        figures |= {name: time.process_time() - start, f"{name} MB": memory("VmHWM") - before}
    return figures


def ours(folder: Path) -> Figures:
    made = [mapped(folder)]
    figures = steps_of(
        {
            "join": lambda: made.append(made[0].with_clusters(folder / "table")),
            "split": lambda: made.extend(made[1].split(0.05)),
        }
    )
    return figures | steps_of({"save": lambda: made[2].save(folder / "train", progress=False)})


def peer(folder: Path) -> Figures:
    import pandas as pd

    ids = view_of(mapped(folder)).column("id")

    def join() -> object:
        table = pd.read_csv(folder / "table", sep="\t", names=["cluster", "id"])
        rows = pa.table({"id": ids}).to_pandas()
        return rows.merge(table, "left", on="id")["cluster"].factorize()

    return steps_of({"join": join})


def size_results(folder: Path, millions: int) -> Iterator[Result]:
    write_inputs(folder, millions * 10**6)
    own, other = (json.loads(python("-m", __spec__.name, who, folder)) for who in ("ours", "peer"))
    rows = f"{millions} M rows"
    yield Result(
        f"`with_clusters(file)`, {rows}",
        f"{own['join']:.1f} s, {own['join MB']:.0f} MB",
        f"pandas: {other['join']:.1f} s, {other['join MB']:.0f} MB",
    )
    yield Result(
        f"`split`, holding those clusters, {rows}",
        f"{own['split']:.1f} s, {own['split MB']:.0f} MB",
    )
    yield Result(f"`save` of the training side, {rows}", f"{own['save']:.1f} s")
    saved = sk.Corpus.open(folder / "train")
    jobs = {
        "open": lambda: sk.Corpus.open(folder / "train"),
        "ten": lambda: saved.select(slice(0, None, len(saved) // 9)).column("id"),
        "verify": lambda: saved.verify(progress=False),
    }
    times, stored = seconds(jobs, 3), sum(f.stat().st_size for f in folder.glob("train/*.*"))
    yield Result(f"Opening it, {rows}", f"{1000 * times['open']:.1f} ms")
    yield Result(f"The ids of ten of its {rows}", f"{1000 * times['ten']:.1f} ms")
    yield Result(f"`verify`, {rows}, warm", f"{stored / times['verify'] / 1e9:.1f} GB/s")


def splitting_results(sizes: tuple[int, ...] = (1, 10)) -> Iterator[Result]:
    for millions in sizes:
        with tempfile.TemporaryDirectory() as folder:
            yield from size_results(Path(folder), millions)


if __name__ == "__main__":
    print(json.dumps({"ours": ours, "peer": peer}[sys.argv[1]](Path(sys.argv[2]))))
