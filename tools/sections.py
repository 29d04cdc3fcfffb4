"""Show several notebooks as one page.

A notebook is one module with one job, which can be too little for a page. `sections` in
_quarto.yml lists, for a page, the notebooks of its folder that follow it as its sections."""

import os
import re
from pathlib import Path

import yaml

LINK = re.compile(r"\]\(([\w./]+\.ipynb)?(?:#([^)\s]+))?\)")


def slug(heading: str) -> str:
    "The anchor that pandoc gives a heading."
    words = re.sub(r"[^\w\s.-]", "", heading.lower()).split()
    return re.sub(r"^[\W\d_]+", "", "-".join(words))


class Sections:
    "Which notebook is shown on which page."

    def __init__(self, config: Path) -> None:
        listed = yaml.safe_load(config.read_bytes()).get("sections", {}) if config.exists() else {}
        self.of = {
            Path(page): [Path(page).with_stem(name) for name in names]
            for page, names in listed.items()
        }
        self.page = {part: page for page, parts in self.of.items() for part in parts}

    def moved(self, text: str, notebook: Path) -> str:
        "A notebook's Markdown, with its links, headings and anchors as they are on the site."

        def link(match: re.Match[str]) -> str:
            target = Path(os.path.normpath(notebook.parent / (match[1] or notebook.name)))
            if target not in self.page:
                return match[0]
            page = Path(os.path.relpath(self.page[target], notebook.parent)).as_posix()
            return f"]({page}#{'-'.join(filter(None, [target.stem, match[2]]))})"

        text = LINK.sub(link, text)
        if notebook not in self.page:
            return text
        own = notebook.stem  # two notebooks of a page may both have a heading "Limits"
        text = text.replace("[]{#", f"[]{{#{own}-")
        return re.sub(r"^##+ (.+)", lambda m: f"#{m[0]} {{#{own}-{slug(m[1])}}}", text, flags=re.M)

    @staticmethod
    def heading(title_cell: str, notebook: Path) -> str:
        "A notebook's title and description, as the start of a section."
        title, description = title_cell.split("\n\n> ")
        return f"#{title} {{#{notebook.stem}}}\n\n{description}"
