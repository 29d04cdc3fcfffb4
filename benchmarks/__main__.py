"Run every CPU benchmark, and write the table and chart that the docs show."

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import torch
from matplotlib.figure import Figure

import seqkit as sk
from benchmarks import batches, storage, training
from benchmarks.common import Result

OUT = Path(__file__).parents[1] / "nbs/guides/results"


def draw(speed: dict[str, float]) -> None:
    figure = Figure((7.5, 3.8), layout="constrained")
    axis, names = figure.subplots(), sorted(speed, key=speed.__getitem__)
    colours = ["#0072B2" if name.startswith("MLM") else "#999999" for name in names]
    bars = axis.barh(names, [speed[name] for name in names], color=colours, log=True)
    axis.bar_label(bars, fmt="{:,.3g}", padding=3)
    axis.set(xlabel="million real tokens a second, one core", xlim=(0.1, 3 * max(speed.values())))
    figure.savefig(OUT / "speed.png", dpi=140)


def table_line(result: Result) -> str:
    target = result.target + {None: "", True: ": met", False: ": **missed**"}[result.met]
    return f"| {result.what} | {result.measured} | {result.compared} | {target} |"


def main(files: list[str]) -> None:
    torch.set_num_threads(1)
    table = sk.read_sequences(files or sk.sample_path("proteins"))
    texts = list(table["sequence"])
    speed = batches.speeds(texts)
    lines = ["| Path | Measured | Compared | Target |", "| ---- | --- | --- | --- |"]
    with tempfile.TemporaryDirectory() as folder:
        for result in chain(
            batches.speed_results(speed),
            batches.scheme_results(texts),
            batches.tokenizer_results(texts),
            storage.build_results(table, Path(folder)),
            storage.scale_results(table, Path(folder)),
            training.training_results(texts, torch.device("cpu")),
            [storage.import_result()],
        ):
            lines.append(table_line(result))
            print(lines[-1], flush=True)
    named = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[0] if named else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "numba"))
    setting = (
        f"Measured on {len(texts):,} proteins of {sum(map(len, texts)) / len(texts):.0f} residues "
        f"on average, on one of {os.cpu_count()} cores ({processor}), "
        f"with Python {platform.python_version()}, {versions}."
    )
    OUT.mkdir(exist_ok=True)
    (OUT / "table.md").write_text("\n".join([setting, "", *lines, ""]), "utf-8")
    draw(speed)


main(sys.argv[1:])
