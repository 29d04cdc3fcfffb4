"Run the CPU benchmarks. Each section writes the file of results that the benchmark's page shows."

import argparse
import os
import platform
import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import torch
from datasets import Dataset

import seqkit as sk
from benchmarks import (
    batches,
    genome,
    ranks,
    ray_build,
    scoring,
    splitting,
    startup,
    steps,
    storage,
    tokenizing,
    training,
)
from benchmarks.common import RESULTS, Result


def texts(proteins: Dataset) -> list[str]:
    return list(proteins["sequence"])


# A section that draws a chart saves it beside its results, as NAME.png.
SECTIONS: dict[str, Callable[[Dataset], Iterable[Result]]] = {
    "batches": lambda proteins: batches.speed_results(texts(proteins)),
    "profile": lambda proteins: batches.profile_results(texts(proteins)),
    "schemes": lambda proteins: batches.scheme_results(texts(proteins)),
    "tokenizers": lambda proteins: tokenizing.tokenizer_results(texts(proteins)),
    "storage": storage.storage_results,
    "splitting": lambda _: splitting.splitting_results(),
    "genome": lambda _: genome.genome_results(),
    "scoring": lambda proteins: scoring.scoring_results(texts(proteins)),
    "ranks": lambda proteins: ranks.rank_results(texts(proteins)),
    "startup": lambda proteins: startup.startup_results(),
    "ray": ray_build.ray_results,
    "training": lambda proteins: training.training_results(texts(proteins), torch.device("cpu")),
    "steps": lambda proteins: steps.step_results(texts(proteins)),
}


OWN_INPUT = {"splitting", "genome", "startup"}  # these sections do not read the proteins


def setting(section: str, proteins: Dataset) -> str:
    "The input, the machine and the versions."
    named = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[0] if named else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "numba"))
    mean = sum(map(len, texts(proteins))) / len(proteins)
    data = f"on {len(proteins):,} proteins of {mean:.0f} residues on average, "
    return (
        f"Measured {data * (section not in OWN_INPUT)}"
        f"on a machine with {os.cpu_count()} cores ({processor}), "
        f"with Python {platform.python_version()}, {versions}."
    )


def run(section: str, proteins: Dataset) -> None:
    lines = ["| What | Measured | Compared |", "| ---- | --- | --- |"]
    for result in SECTIONS[section](proteins):
        lines.append(f"| {result.what} | {result.measured} | {result.compared} |")
        print(lines[-1], flush=True)
    if (RESULTS / f"{section}.png").exists():
        # The path starts at the page that includes this file.
        lines[:0] = [f'![](results/{section}.png){{fig-alt="A chart of the results below."}}', ""]
    lines += ["", setting(section, proteins), ""]
    (RESULTS / f"{section}.md").write_text("\n".join(lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("fasta", nargs="*", help="proteins to measure on; by default the sample")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="a section; repeatable")
    options = parser.parse_args()
    torch.set_num_threads(1)
    proteins = sk.read_sequences(options.fasta or sk.sample_path("proteins"))
    for section in options.only or SECTIONS:
        run(section, proteins)


if __name__ == "__main__":
    main()
