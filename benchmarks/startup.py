"The first minute: the README's example with and without compiled kernels, and the import."

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Result

README = Path(__file__).parents[1] / "README.md"


def whole_run(code: str, cache: str) -> float:
    "The seconds that a new Python takes for `code`."
    start, env = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def startup_results() -> Iterator[Result]:
    (example,), runs = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.S), []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            imports = "import torch; from transformers import PreTrainedTokenizerFast"
            runs.append([whole_run(code, cache) for code in (example, example, imports)])
    first, later, others = map(median, zip(*runs, strict=True))
    yield Result(
        "The README's example, first run", f"{first:.1f} s", f"{first / later:.1f} x as long"
    )
    yield Result("The same, a later run", f"{later:.1f} s")
    yield Result("Only importing torch and transformers' tokenizers", f"{others:.1f} s")
    code = "import time; t = time.perf_counter(); import seqkit; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield Result("`import seqkit`", f"{1000 * median(times):.1f} ms")
