"""Write the notebooks into _proc/ as Quarto should show them.

nbdev's own commands would run every page's imports, and try to install Quarto as root."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from execnb.nbio import NbCell, mk_cell, read_nb, write_nb
from nbdev import processors
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor
from pages import FENCE, NOTEBOOKS, Cell, Manual, Page
from reference import entry
from sections import Sections

# Quarto indexes only the paragraphs and the cells of a page's opening, unless told.
INDEXED = ".quarto-include-in-search-index"
NBDEV_STEPS = [
    FrontmatterProc,
    processors.populate_language,
    processors.strip_ansi,
    processors.rm_export,
    processors.hide_,
]


def homes(manual: Manual) -> dict[str, Path]:
    "The page that describes each public name, and each method of one."
    return {
        name: page.path
        for page in manual.pages
        for cell in page.cells
        for name in page.documented(cell) + list(cell.definitions) * ("exports" in cell.directives)
        if name.partition(".")[0] in manual.public
    }


def link_names(text: str, page: Page, pages: dict[str, Path]) -> str:
    "Link each public `name` in the prose to its page, unless this is that page."

    def link(match: re.Match[str]) -> str:
        if pages.get(match[1], page.path) == page.path:
            return match[0]
        target = Path(os.path.relpath(pages[match[1]], page.path.parent)).as_posix()
        return f"[{match[0]}]({target}#{match[1].lower()})"

    parts = FENCE.split(text)
    # Headings and links match first, and so are left as they are.
    pattern = re.compile(r"^#.*|\[[^]]*\]\(|`([^`]+)`", re.M)
    parts[::2] = [pattern.sub(link, part) for part in parts[::2]]
    return "".join(parts)


def library_source(cell: Cell, page: Page, indexed: bool) -> str:
    "An `exports` cell, captioned so that nobody takes it for an example."
    prose = "\n".join(other.text for other in page.cells if other.kind == "markdown")
    taken = {heading.lower() for heading in re.findall(r"^#+ `?(\w+)`?$", prose, re.M)}
    taken |= {name.lower() for other in page.cells for name in other.show_docs}
    names = dict.fromkeys(name.lower() for name in cell.definitions)
    anchors = "".join(f"[]{{#{name}}}" for name in names if name[0] != "_" and name not in taken)
    module = f"seqkit.{page.module}".removesuffix(".__init__")
    return (
        f"::: {{.library-source {INDEXED * indexed}}}\n"
        f"{anchors}Library source, from `{module}`\n\n````python\n{cell.code}\n````\n:::"
    )


def without_scripts(cell: NbCell) -> NbCell:
    "Quarto loads require.js from a CDN for any HTML output, but not for HTML within Markdown."
    for data in (output.get("data", {}) for output in cell.get("outputs", [])):
        if "text/html" in data:
            data["text/markdown"] = [f"````{{=html}}\n{''.join(data.pop('text/html'))}\n````"]
    return cell


def shown(page: Page, stored: list[NbCell], manual: Manual) -> Iterator[NbCell]:
    "The page's cells after the title, with reference entries and library source as Markdown."
    pages, opening, level = homes(manual), True, "##"
    for cell, original in zip(page.cells[1:], stored[1:], strict=True):
        if cell.kind == "markdown":
            if re.search(r"^## ", cell.text, re.M):
                opening, level = False, "###"
            text = link_names(cell.text, page, pages)
            yield mk_cell(f"::: {{{INDEXED}}}\n{text}\n:::" if opening else text, "markdown")
        elif "exports" in cell.directives:
            yield mk_cell(library_source(cell, page, opening), "markdown")
        elif names := page.documented(cell):
            # Search has an item for each section of level 2, so an entry lies in one, or is one.
            for name in names:
                text = link_names(entry(manual.find(name, page), page, manual), page, pages)
                yield mk_cell(f"{level} {name}\n\n{text}", "markdown")
            opening = False
        else:
            original.source = re.sub(r" +# noqa.*", "", original.source)
            yield without_scripts(original)


def prepare(source: Path, target: Path) -> None:
    manual = Manual(source)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    sections, notebooks = Sections(source / "_quarto.yml"), {}
    for page in manual.pages:
        notebooks[page.path] = notebook = read_nb(source / page.path)
        notebook.cells = [notebook.cells[0], *shown(page, notebook.cells, manual)]
        for cell in notebook.cells[1:]:
            if cell.cell_type == "markdown":
                cell.source = sections.moved(cell.source, page.path)
    for path, notebook in notebooks.items():
        if path in sections.page:
            (target / path).unlink()
            continue
        for part in sections.of.get(path, []):
            title, *cells = notebooks[part].cells
            notebook.cells += [mk_cell(sections.heading(title.source, part), "markdown"), *cells]
        NBProcessor(nb=notebook, procs=NBDEV_STEPS).process()
        write_nb(notebook, target / path)


if __name__ == "__main__":
    prepare(NOTEBOOKS, NOTEBOOKS.with_name("_proc"))
