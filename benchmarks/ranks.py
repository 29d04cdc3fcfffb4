"What one rank pays as the corpus and the job grow: its memory, and its planning for each step."

import tempfile
import time
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import seqkit as sk
from benchmarks.common import Result, drain
from benchmarks.storage import probe, write_copies
from seqkit.batches.dealer import deal
from seqkit.batches.loader import stream_of
from seqkit.core.process import Ranks

LAYOUTS: dict[str, dict[str, Any]] = {
    "batch_size=64": {"batch_size": 64},
    "max_tokens=32768, packed": {"max_tokens": 32768, "pack": True},
}


def planning(corpus: sk.Corpus, size: int, layout: dict[str, Any]) -> float:
    "The mean milliseconds that the first of `size` ranks takes to find its next batch."
    stream, steps = stream_of(sk.MLMLoader(corpus, **layout)), max(20_480 // size, 40)
    dealt = chain.from_iterable(deal(stream.pools(e), 0, Ranks(0, size)) for e in count())
    next(dealt)
    start = time.perf_counter()
    drain(islice(dealt, steps))
    return 1000 * (time.perf_counter() - start) / steps


def rank_results(texts: list[str]) -> Iterator[Result]:
    fasta = "".join(f">{i}\n{text}\n" for i, text in enumerate(texts)).encode()
    with tempfile.TemporaryDirectory() as folder:
        source = write_copies(Path(folder, "in.fasta"), fasta, -(-(10**6) // len(texts)))
        paths = [Path(folder, name) for name in ("1M", "10M")]
        corpora = [
            sk.Corpus.build([source] * n, sk.ProteinTokenizer.esm2(), path=path, progress=False)
            for n, path in zip((1, 10), paths, strict=True)
        ]
        sizes = [sum(file.stat().st_size for file in path.glob("*.arrow")) for path in paths]
        per_row = (f"{size / len(c):.0f} bytes" for size, c in zip(sizes, corpora, strict=True))
        yield Result("On disk, for each row", ", ".join(per_row))
        small, large = (probe("first_batch", path) for path in paths)
        yield Result("Open to first batch", f"{small['seconds']:.2f} s, {large['seconds']:.2f} s")
        growth = 1e6 * (large["MB"] - small["MB"]) / (len(corpora[1]) - len(corpora[0]))
        memory = f"{small['MB']:.0f} MB, {large['MB']:.0f} MB"
        yield Result("A rank's own memory", memory, f"{growth:+.2f} bytes a further row")
        for name, layout in LAYOUTS.items():
            for size in (1, 64, 1024):
                times = ", ".join(f"{planning(corpus, size, layout):.3g} ms" for corpus in corpora)
                yield Result(f"Planning a step: `{name}`, {size:,} rank{'s' * (size > 1)}", times)
