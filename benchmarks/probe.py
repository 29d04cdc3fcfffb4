"Measurements that need a process of their own, for its memory. Linux only."

import json
import os
import re
import sys
import time
from itertools import islice
from pathlib import Path

import seqkit as sk
from seqkit.batches.loader import stream_of
from seqkit.tokenizers.saving import load_tokenizer


def memory(field: str) -> float:
    "A field of the process's status, in MB."
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def build(source: str, path: str) -> dict[str, float]:
    tokenizer = sk.ProteinTokenizer.esm2()
    sk.Corpus.build(sk.sample_path("proteins"), tokenizer, progress=False)  # loads the kernels
    start = time.perf_counter()
    sk.Corpus.build(source, tokenizer, path=path, progress=False)
    return {"seconds": time.perf_counter() - start, "MB": memory("VmHWM")}


def windows(source: str, path: str, saved_tokenizer: str, window: str) -> dict[str, float]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # one core, as all the other figures
    tokenizer, toy = load_tokenizer(saved_tokenizer), Path(source).with_name("toy.fa")
    toy.write_text(">toy\nACGT\n")
    sk.Corpus.build(toy, tokenizer, window=int(window))  # loads the kernels
    before, start = memory("VmHWM"), time.perf_counter()
    sk.Corpus.build(source, tokenizer, path=path, window=int(window), progress=False)
    return {"seconds": time.perf_counter() - start, "MB": memory("VmHWM"), "before": before}


def first_batch(path: str) -> dict[str, float]:
    "The slowest start or resume of the three layouts, as rank 0 of 8, and the private memory."
    toy, slowest, private = sk.Corpus.from_sequences(["MKV"], sk.ProteinTokenizer.esm2()), 0.0, 0.0
    for layout in ({"batch_size": 64}, {"max_tokens": 32768}, {"max_tokens": 32768, "pack": True}):
        next(iter(sk.MLMLoader(toy, **layout)))  # loads the kernels
        for resume in (False, True):
            start = time.perf_counter()
            loader = sk.MLMLoader(sk.Corpus.open(path), rank=0, world_size=8, **layout)
            if resume:
                loader.load_state_dict(
                    loader.state_dict()
                    | {"pool": stream_of(loader).pool_count * 3 // 4, "example": 5000}
                )
            batches = iter(loader)
            next(batches)
            slowest = max(slowest, time.perf_counter() - start)
            for _ in islice(batches, 300):
                pass
            private = max(private, memory("RssAnon"))
    return {"seconds": slowest, "MB": private}


if __name__ == "__main__":
    print(
        json.dumps(
            {"build": build, "windows": windows, "first_batch": first_batch}[sys.argv[1]](
                *sys.argv[2:]
            )
        )
    )
