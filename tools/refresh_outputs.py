"Run notebooks, each in its own process, and store their outputs."

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BARS = ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS")


def refresh(path: Path) -> None:
    "Hidden cells keep no output, and the docs build makes `show_doc`'s itself."
    command = ["exec_nb", path.name, "--dest", path.name, "--exc_stop"]
    subprocess.run(
        command,
        cwd=path.parent,
        env=os.environ | dict.fromkeys([*BARS, "OMP_NUM_THREADS"], "1"),
        check=True,
    )
    notebook = json.loads(path.read_bytes())
    for cell in notebook["cells"]:
        if "outputs" in cell:
            unseen = "".join(cell["source"]).startswith(("#| hide", "#| export", "show_doc("))
            cell["outputs"] = [o for o in cell["outputs"] if not unseen and not is_bar(o)]
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", "utf-8")
    print(path, flush=True)


def is_bar(output: dict[str, object]) -> bool:
    "Whether an output is a progress bar, or the lines that stand for one in a log."
    bar = r"\d%(\|| \d)"
    return output.get("name") == "stderr" and bool(re.search(bar, str(output["text"])))


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(refresh, map(Path, sys.argv[1:])))
