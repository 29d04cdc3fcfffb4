"Building windows of one chromosome of 250 million bases. Needs 1 GB in the temporary folder."

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, trainers
from transformers import PreTrainedTokenizerFast

import seqkit as sk
from benchmarks.common import Result
from benchmarks.storage import probe

WINDOW = 512


def write_chromosome(path: Path, megabases: int, wrapped: bool) -> Path:
    "Random bases, with a gap of 10,000 in each million."
    rng, letters = np.random.default_rng(0), np.frombuffer(b"ACGT", np.uint8)
    with path.open("wb") as file:
        file.write(b">chr1\n")
        for _ in range(megabases):
            lines = letters[rng.integers(4, size=(20_000, 51), dtype=np.uint8)]
            lines[:200], lines[:, -1] = ord("N"), ord("\n")
            file.write((lines if wrapped else lines[:, :-1]).tobytes())
    return path


def trained_bpe() -> PreTrainedTokenizerFast:
    "A BPE of 4,096 tokens, as DNABERT-2 has, from the start of the sample genome."
    text = "".join(sk.read_sequences(sk.sample_path("genome"))["sequence"])[:200_000]
    bpe = Tokenizer(models.BPE(unk_token="[UNK]"))
    trainer = trainers.BpeTrainer(vocab_size=4096, special_tokens=["[UNK]"], show_progress=False)
    bpe.train_from_iterator((text[i : i + WINDOW] for i in range(0, len(text), WINDOW)), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=bpe, unk_token="[UNK]")


def genome_results(megabases: int = 250) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sk.NucleotideTokenizer().save_pretrained(folder / "bases")
        trained_bpe().save_pretrained(folder / "bpe")
        for what, tokenizer, size, wrapped in [
            ("Single bases", "bases", megabases // 10, True),
            ("Single bases", "bases", megabases, True),
            ("transformers' BPE, the file unwrapped", "bpe", megabases, False),
        ]:
            source = write_chromosome(folder / "chromosome.fa", size, wrapped)
            run = probe("windows", source, folder / "store", folder / tokenizer, WINDOW)
            shutil.rmtree(folder / "store")
            measured = f"{run['MB']:.0f} MB at the peak, {run['seconds']:.1f} s"
            yield Result(f"{what}, {size} Mb", measured, f"{run['MB'] - run['before']:+.0f} MB")
