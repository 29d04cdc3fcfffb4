"Calling the tokenizers, as transformers does."

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from tokenizers import pre_tokenizers
from transformers import AutoTokenizer

import seqkit as sk
from benchmarks.batches import each, in_batches
from benchmarks.common import Result, peer_tokenizers, seconds


def _against(name: str, ours: Any, rows: list[str], rust: Any, rust_rows: list[str]) -> Result:
    options = {"padding": True, "return_tensors": "pt", "verbose": False}
    jobs = {
        "ours": each(partial(ours, **options), in_batches(rows)),
        "rust": each(partial(rust, **options), in_batches(rust_rows)),
    }
    times = seconds(jobs, 5)
    speed, ratio = sum(map(len, rows)) / times["ours"] / 1e6, times["rust"] / times["ours"]
    return Result(name, f"{speed:.0f} M letters/s", f"{ratio:.0f} x Rust")


def _bare_rust(ours: sk.NucleotideTokenizer) -> Any:
    "A Rust tokenizer with the same vocabulary, which only cuts the text and looks the pieces up."
    with tempfile.TemporaryDirectory() as folder:
        ours.save_pretrained(folder)
        rust: Any = AutoTokenizer.from_pretrained(folder)
    rust.backend_tokenizer.normalizer = None
    if ours.overlap:
        rust.backend_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return rust


def nucleotide_results() -> Iterator[Result]:
    "The three ways to read DNA, on windows of a genome."
    genome = "".join(sk.read_sequences(sk.sample_path("genome"))["sequence"])
    rows = [genome[start : start + 512] for start in range(0, 640 * 512, 512)]
    spaced = [" ".join(row[i : i + 6] for i in range(len(row) - 5)) for row in rows]
    for name, ours in {
        "single bases": sk.NucleotideTokenizer(),
        "6-mers": sk.NucleotideTokenizer.nucleotide_transformer(),
        "overlapping 6-mers": sk.NucleotideTokenizer.dnabert(),
    }.items():
        rust, theirs = _bare_rust(ours), spaced if ours.overlap else rows
        assert rust(theirs[:8])["input_ids"] == ours(rows[:8])["input_ids"]
        yield _against(f"NucleotideTokenizer, {name}", ours, rows, rust, theirs)


def tokenizer_results(texts: list[str]) -> Iterator[Result]:
    "`tokenizer(batch, padding=True, return_tensors='pt')`, against Rust on the same strings."
    rust = peer_tokenizers()[1]
    genes = [
        gene for gene in sk.read_sequences(sk.sample_path("cds"))["sequence"] if len(gene) % 3 == 0
    ]
    for tokenizer in (sk.ProteinTokenizer.esm2(), sk.FM4BioTokenizer(), sk.CodonTokenizer()):
        rows = (genes if isinstance(tokenizer, sk.CodonTokenizer) else texts)[:640]
        yield _against(type(tokenizer).__name__, tokenizer, rows, rust, rows)
    yield from nucleotide_results()
