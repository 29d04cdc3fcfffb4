"The notebooks as the site's tools see them. Nothing here runs or imports a notebook's code."

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

NOTEBOOKS = Path(__file__).parents[1] / "nbs"
DIRECTIVE = re.compile(r"^#\s*\|\s*(.*?)\s*$\n?", re.M)
FENCE = re.compile(r"(^```.*?^```)", re.M | re.S)
Node = ast.FunctionDef | ast.ClassDef


@dataclass
class Cell:
    kind: str  # "code" or "markdown"
    text: str

    @cached_property
    def directives(self) -> set[str]:
        return set(DIRECTIVE.findall(self.text)) if self.kind == "code" else set()

    @cached_property
    def code(self) -> str:
        return DIRECTIVE.sub("", self.text) if self.kind == "code" else ""

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return ast.parse(self.code).body

    @property
    def exported(self) -> bool:
        return any(directive.startswith("export") for directive in self.directives)

    @property
    def show_docs(self) -> list[str]:
        "The names that the cell passes to `show_doc`."
        return re.findall(r"^show_doc\((?:sk\.)?([\w.]+)", self.code, re.M)

    @property
    def examples(self) -> list[str]:
        "The code of this cell that a reader would copy from the page."
        if self.kind == "markdown":
            return re.findall(r"^```python\n(.*?)^```", self.text, re.M | re.S)
        unseen = self.directives & {"hide", "echo: false", "include: false"}
        return [] if unseen or self.exported or self.show_docs or not self.code else [self.code]

    @property
    def definitions(self) -> dict[str, "Definition"]:
        "What an exported cell defines, in order. The last of several overloads stands for them."
        nodes = [node for node in self.statements if self.exported and isinstance(node, Node)]
        return {node.name: Definition(node.name, node, self) for node in nodes}


@dataclass
class Definition:
    "A function, class or method, and the cell that holds it."

    name: str
    node: Node
    cell: Cell


@dataclass
class Page:
    path: Path  # From `nbs/`
    cells: list[Cell]

    @cached_property
    def module(self) -> str:
        "As in `#| default_exp`; empty if the page exports nothing."
        directives = (d for cell in self.cells for d in cell.directives)
        return next((d.split()[1] for d in directives if d.startswith("default_exp ")), "")

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        return {name: found for cell in self.cells for name, found in cell.definitions.items()}

    @cached_property
    def assignments(self) -> dict[str, ast.expr]:
        "The module's constants and type aliases."
        found = {}
        for node in (node for cell in self.cells if cell.exported for node in cell.statements):
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    found[name] = value
        return found

    def documented(self, cell: Cell) -> list[str]:
        "The names that get a reference entry in this cell's place."
        if cell.show_docs or "export" not in cell.directives or "hide" in cell.directives:
            return cell.show_docs
        elsewhere = {name for other in self.cells for name in other.show_docs}
        return [name for name in cell.definitions if name[0] != "_" and name not in elsewhere]


class Manual:
    "All the pages, and the names that they define."

    def __init__(self, folder: Path = NOTEBOOKS) -> None:
        self.pages = []
        for path in sorted(folder.rglob("*.ipynb")):
            if not path.parent.name.startswith("."):
                cells = json.loads(path.read_bytes())["cells"]
                cells = [Cell(cell["cell_type"], "".join(cell["source"])) for cell in cells]
                self.pages.append(Page(path.relative_to(folder), cells))

    @cached_property
    def public(self) -> set[str]:
        "The names that users are promised: the package's own, and those of `compat`."
        names = set()
        for page in self.pages:
            if page.module == "__init__":
                names |= set(ast.literal_eval(page.assignments["_HOMES"]))
            elif page.module.startswith("compat."):
                names |= {name for cell in page.cells for name in page.documented(cell)}
        return names

    def assignment(self, name: str, page: Page) -> ast.expr | None:
        found = (p.assignments[name] for p in (page, *self.pages) if name in p.assignments)
        return next(found, None)

    def find(self, name: str, page: Page) -> Definition | None:
        "A function, a class or `Class.method`, as `page` would mean it."
        owner, _, member = name.partition(".")
        found = (p.definitions[owner] for p in (page, *self.pages) if owner in p.definitions)
        definition = next(found, None)
        if definition is None or not member:
            return definition
        for base in self.lineage(definition, page):
            methods = [node for node in base.node.body if getattr(node, "name", "") == member]
            # A property's getter comes before its setter, and overloads before their function.
            for node in methods:
                if "overload" not in map(ast.unparse, node.decorator_list):
                    return Definition(name, node, base.cell)
        return None

    def lineage(self, definition: Definition, page: Page) -> Iterator[Definition]:
        "A class, and then those of its ancestors that the package defines."
        yield definition
        for base in getattr(definition.node, "bases", []):
            name = ast.unparse(base).partition("[")[0]
            if name != definition.name and (parent := self.find(name, page)):
                yield from self.lineage(parent, page)
