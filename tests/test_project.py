"The repository itself: the export, the layers, the sidebar, the README and the wheel."

import ast
import json
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.util import resolve_name
from itertools import groupby
from pathlib import Path

import yaml
from helpers import ROOT, python

import seqkit as sk

# A module imports only from its own folder and those before it.
LAYERS = [
    "core",
    "tokenizers",
    "readers",
    "corpus",
    "examples",
    "batches",
    "audit",
    "models",
    "compat",
]


def modules(package):
    return {path.relative_to(package): path.read_text("utf-8") for path in package.rglob("*.py")}


def test_the_export_is_current(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    fresh, committed = modules(tmp_path / "seqkit"), modules(ROOT / "seqkit")
    stale = [
        str(name)
        for name in fresh.keys() | committed.keys()
        if fresh.get(name) != committed.get(name)
    ]
    assert not stale, "run `make export`"


def imports(path, source):
    "The module and the name of each `from ... import` within the package."
    package = ".".join(["seqkit", *path.parts[:-1]])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            if module.startswith("seqkit."):
                yield from ((module, alias.name) for alias in node.names)


def test_imports_follow_the_layers_and_take_no_private_name():
    for path, source in modules(ROOT / "seqkit").items():
        allowed = LAYERS[: LAYERS.index(path.parts[0]) + 1] if path.parts[1:] else LAYERS[:-1]
        for module, name in imports(path, source):
            assert module.split(".")[1] in allowed and name[0] != "_", f"{path}: {module}.{name}"


def notebooks():
    paths = [p for p in (ROOT / "nbs").rglob("*.ipynb") if not p.parent.name.startswith(".")]
    assert paths
    return {path: json.loads(path.read_bytes())["cells"] for path in paths}


def sidebar(contents, section=""):
    "Each page in order, with the title of the section that it lies in."
    for item in contents:
        if isinstance(item, dict) and "section" in item:
            yield from sidebar(item["contents"], item["section"])
        else:
            yield Path(item if isinstance(item, str) else item["href"]), section


def test_the_sidebar_the_notebooks_and_the_package_have_the_same_folders():
    site = yaml.safe_load((ROOT / "_quarto.yml").read_bytes())
    listed = list(sidebar(site["website"]["sidebar"]["contents"]))
    pages = [page for page, _ in listed]
    parts = [Path(page).with_stem(n) for page, names in site["sections"].items() for n in names]
    assert set(map(Path, site["sections"])) <= set(pages)
    assert sorted(pages + parts) == sorted(path.relative_to(ROOT / "nbs") for path in notebooks())
    places = [place for place, _ in groupby(page.parts[0] for page in pages)]
    opening = ["index.ipynb", "walkthrough.ipynb", "tutorials", "api.ipynb"]
    assert places == [*opening, *LAYERS, "guides"]
    assert all(title.lower().startswith(page.parent.name) for page, title in listed)
    assert [page for page in pages if page.parent.name == "models"][-1].stem == "train"
    assert {path.parts[0] for path in modules(ROOT / "seqkit") if path.parts[1:]} == set(LAYERS)


def test_a_notebook_exports_to_the_module_of_its_own_name_and_folder():
    exceptions = {"api": "__init__", "models.cli": "__main__"}
    for path, cells in notebooks().items():
        name = ".".join(path.relative_to(ROOT / "nbs").with_suffix("").parts)
        if path.stem == path.parent.name:
            name = f"{path.stem}.__init__"
        source = "\n".join("".join(cell["source"]) for cell in cells)
        exported = re.findall(r"^#\| default_exp (\S+)", source, re.M)
        assert exported in ([], [exceptions.get(name, name)]), path


def test_stored_outputs_hold_no_warning_or_error():
    for path, cells in notebooks().items():
        for cell in cells:
            for output in cell.get("outputs", []):
                assert output["output_type"] != "error" and output.get("name") != "stderr", path


def test_the_readme_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    names = {}
    exec(example, names)
    assert names["batch"].keys() == {"input_ids", "attention_mask", "labels"}
    assert "No problems found" in capsys.readouterr().out


def test_the_wheel_trains_without_nbdev_or_a_writable_cache(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "seqkit", source / "seqkit", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "seqkit/py.typed").exists() and (site / "seqkit/data/CREDITS.md").exists()
    assert "console_scripts" not in next(site.glob("*/entry_points.txt")).read_text()

    # Permissions do not stop root, but a file where each cache folder should be stops anyone.
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    for name in ("nbdev", "fastcore"):
        (site / f"{name}.py").write_text("raise ImportError")
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    env["PYTHONPATH"] = str(site)
    found = python(
        "-c", "import seqkit; print(seqkit.sample_path('pairs'))", env=env, cwd=tmp_path
    ).strip()
    assert found == str(site / "seqkit/data/pairs.tsv.gz")
    options = ["--column=chain1", "--column=chain2", "--steps=3", "--out=run"]
    assert "masked_loss" in python("-m", "seqkit", "train", found, *options, env=env, cwd=tmp_path)
    assert not list(tmp_path.rglob("*.nbi")) and sk.__version__ in wheel.name
