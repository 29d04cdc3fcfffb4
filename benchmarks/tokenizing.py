"Calling the tokenizers, as transformers does."

from collections.abc import Iterator
from functools import partial

import seqkit as sk
from benchmarks.batches import each, in_batches
from benchmarks.common import Result, peer_tokenizers, seconds


def tokenizer_results(texts: list[str]) -> Iterator[Result]:
    "`tokenizer(batch, padding=True, return_tensors='pt')`, against Rust on the same strings."
    rust = peer_tokenizers()[1]
    genes = [
        gene for gene in sk.read_sequences(sk.sample_path("cds"))["sequence"] if len(gene) % 3 == 0
    ]
    for tokenizer in (sk.ProteinTokenizer.esm2(), sk.FM4BioTokenizer(), sk.CodonTokenizer()):
        rows = (genes if isinstance(tokenizer, sk.CodonTokenizer) else texts)[:640]
        options = {"padding": True, "return_tensors": "pt", "verbose": False}
        calls = {"ours": tokenizer, "rust": rust}
        times = seconds(
            {k: each(partial(call, **options), in_batches(rows)) for k, call in calls.items()}, 5
        )
        speed, ratio = sum(map(len, rows)) / times["ours"] / 1e6, times["rust"] / times["ours"]
        yield Result(type(tokenizer).__name__, f"{speed:.0f} M letters/s", f"{ratio:.0f} x Rust")
