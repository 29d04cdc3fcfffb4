"""Check the notebooks for what spoils a page, without running or rendering them.

`python tools/check_pages.py` checks them all; `python tools/check_pages.py nbs/core` only those."""

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pages import NOTEBOOKS, Cell, Manual, Page
from reference import arguments

MOST_LINES = 80


def name_errors(examples: list[str]) -> list[str]:
    "What would stop a reader who runs these examples in order, in a fresh Python."
    with tempfile.TemporaryDirectory() as folder:
        # A file for each point at which the reader may be, so that a later name cannot help.
        for count in range(len(examples)):
            Path(folder, f"{count}.py").write_text("\n".join(examples[: count + 1]), "utf-8")
        options = ["--isolated", "--no-cache", "--select=F821", "--ignore-noqa", "--exit-zero"]
        options += ["--target-version=py311", "--output-format=json", "--quiet"]
        found = subprocess.check_output([sys.executable, "-m", "ruff", "check", *options, folder])
    return sorted({f"copied examples fail: {fault['message']}" for fault in json.loads(found)})


def length(cell: Cell, public: set[str]) -> int:
    "A cell's lines. Of a public class only the logic counts: no signature, docstring or blank."
    lines = cell.code.splitlines()
    counted = set(range(1, len(lines) + 1))
    for owner in cell.statements:
        if isinstance(owner, ast.ClassDef) and owner.name in public:
            counted -= {n for n in range(owner.lineno, owner.end_lineno) if not lines[n - 1]}
            for node in [owner, *owner.body]:
                if isinstance(node, ast.ClassDef | ast.FunctionDef):
                    first = min(part.lineno for part in [node, *node.decorator_list])
                    body = node.body[0]
                    end = body.end_lineno + 1 if ast.get_docstring(node) else body.lineno
                    counted -= set(range(first, end))
    return len(counted)


def undescribed(cell: Cell, page: Page, manual: Manual) -> Iterator[str]:
    "Each argument of a public name needs a description."
    for name in cell.show_docs or [name for name in cell.definitions if name in manual.public]:
        if (definition := manual.find(name, page)) is None:
            yield f"show_doc({name}) names nothing that the package defines"
        elif blank := [a.name for a in arguments(definition, page, manual) if not a.meaning]:
            yield f"{name} does not describe {', '.join(blank)}"


def faults(page: Page, manual: Manual) -> Iterator[str]:
    if not re.fullmatch(r"# .+\n\n> .+", page.cells[0].text):
        yield "the first cell holds more than the title and the description"
    yield from name_errors([example for cell in page.cells for example in cell.examples])
    for cell in page.cells:
        if cell.kind == "markdown":
            if re.search(r"\bNext\b[^.\n]*\]\(", cell.text):
                yield 'a "Next" link: the footer has one that follows the sidebar'
            continue
        if (lines := length(cell, manual.public)) > MOST_LINES:
            yield f"a cell of {lines} lines, over {MOST_LINES}: {cell.code.splitlines()[0]}"
        yield from undescribed(cell, page, manual)


def check(folder: Path, only: list[Path]) -> list[str]:
    "The faults of the pages in `folder` that are, or lie in, one of `only`."
    manual, only = Manual(folder), [path.resolve() for path in only]
    pages = [p for p in manual.pages if any(map((folder / p.path).resolve().is_relative_to, only))]
    found = [f"{page.path}: {fault}" for page in pages for fault in faults(page, manual)]
    return found if pages else ["no such page"]


if __name__ == "__main__":
    if found := check(NOTEBOOKS, [*map(Path, sys.argv[1:])] or [NOTEBOOKS]):
        sys.exit("\n".join(found))
    print("The pages are in order")
