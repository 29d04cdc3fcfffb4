"The site's tools: what they show, and that each of their checks can fail."

import json
import sys
from pathlib import Path

import pytest
from helpers import ROOT

sys.path.append(str(ROOT / "tools"))

import check_pages
import check_site
import prepare_pages
import sections

API = ["#| default_exp __init__", '#| export\n_HOMES = {"cut": "", "Cutter": ""}']
CUT = """#| export
Side = Literal["left", "right"]


def cut(
    text: str,  # A sequence | its id
    *,
    # Where to cut
    side: Side | None = "left",  # type: ignore[override]
) -> str:
    "Half of it."


def glue(): ...
"""


def write(folder, *cells, name="page"):
    "Cells that start with a heading, `Next` or `See` are Markdown."
    made = [
        {"cell_type": "markdown"}
        if text.startswith(("# ", "## ", "Next", "See"))
        else {"cell_type": "code", "outputs": [], "execution_count": None}
        for text in ("# Title\n\n> Description", *cells)
    ]
    for cell, text in zip(made, ("# Title\n\n> Description", *cells), strict=True):
        cell |= {"source": text.splitlines(True), "metadata": {}}
    kernel = {"kernelspec": {"name": "python3", "language": "python"}}
    notebook = {"cells": made, "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.ipynb").write_text(json.dumps(notebook))


def long_class(name, signature, logic):
    arguments = "".join(f"        a{i},  # Described\n" for i in range(signature))
    header = f"#| export\nclass {name}:\n    def __init__(\n        self,\n{arguments}    ):\n"
    return header + "        pass\n" * logic


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ([CUT, "#| hide\nunknown", "import os", "os.sep", "show_doc(cut)"], None),
        (["#| hide\nimport os", "os.sep"], "Undefined name `os`"),
        (["#| exports\ndef twice(x): ...", "twice(1)"], "Undefined name `twice`"),
        (["def f():\n    return later\nf()", "later = 1"], "Undefined name `later`"),
        (["See:\n```python\nmodel(1)\n```"], "Undefined name `model`"),
        ([CUT.replace("    # Where to cut\n", "")], "cut does not describe side"),
        (["show_doc(Cutter.gone)"], "names nothing"),
        (["Next: [masking](masking.ipynb)"], '"Next" link'),
        (["x = 1\n" * 80], None),
        (["x = 1\n" * 81], "81 lines"),
        ([long_class("Cutter", 50, 80)], None),
        ([long_class("Cutter", 1, 81)], "81 lines"),
        ([long_class("Internal", 50, 30)], "84 lines"),
    ],
)
def test_a_fault_of_a_notebook_is_found(tmp_path, cells, fault):
    write(tmp_path, *API, name="api")
    write(tmp_path, *cells)
    found = check_pages.check(tmp_path, [tmp_path / "page.ipynb"])
    assert [fault in line for line in found] == [True] if fault else not found


def test_a_page_shows_references_in_order_and_source_only_once(tmp_path):
    source, shown = tmp_path / "nbs", "#| exports\ndef twice(x): ..."
    write(source, *API, "See `cut`, `glue` and [`cut`](page.ipynb).", name="api")
    write(source, "#| default_exp core.cut", CUT, "## More", shown, "#| hide\nsecret = 1")
    prepare_pages.prepare(source, tmp_path / "out")
    api, page = (
        "\n".join("".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"])
        for path in sorted((tmp_path / "out").iterdir())
    )
    assert "See [`cut`](page.ipynb#cut), `glue` and [`cut`](page.ipynb)." in api
    assert page.index("\n## cut") < page.index("\n## glue") and "cut(text, *, side)" in page
    assert '| `side = "left"` | Where to cut [`"left"`, `"right"` or `None`]{.type} |' in page
    assert "A sequence \\| its id" in page and "secret" not in page
    assert "from `seqkit.core.cut`" in page and "# twice" not in page and "{#twice}" in page


PAGE = """<link href="site.css"><a href="#top" id="top"></a><a href="https://example.org">x</a>
<div class="library-source"><pre class="python">def twice(x): return fold(x)</pre></div>
<pre class="sourceCode python"><code>import os</code></pre><pre class="python">os.sep</pre>
<div class="arguments"><table><tbody><tr><td><code>prefetch = 0</code></td>
<td>Read "ahead" <span class="type">int</span></td></tr></tbody></table></div>"""
SITE = {
    "index.html": PAGE,
    "site.css": "body { background: url(data:x) }",
    "search.json": '[{"href": "index.html#top", "text": "prefetch Read ahead type: ignore"}]',
}


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("os.sep", "os.name", None),
        ("os.sep", "twice(1)", "Undefined name `twice`"),
        ('href="#top"', 'href="#end"', "dead link #end"),
        ('href="#top"', 'href="gone.html"', "dead link gone.html"),
        ("<link", '<section id="a"></section>' * 2 + "<link", "two sections are #a"),
        ("<link", '<script src="https://example.org/x.js"></script><link', "another host"),
        ("data:x", "//example.org/x.png", "another host"),
        ('"ahead"', "“ahead”", "curly quotes"),
        ('Read "ahead"', "", "prefetch has no description"),
        ('Read "ahead"', "type: ignore", "prefetch has no description"),
        ("prefetch Read ahead", "prefetch", "search does not find prefetch"),
        ("index.html#top", "other.html", "search does not find prefetch"),
        ('class="arguments"', "", "no argument table"),
    ],
)
def test_a_fault_of_the_rendered_site_is_found(tmp_path, old, new, fault):
    for name, text in SITE.items():
        (tmp_path / name).write_text(text.replace(old, new), "utf-8")
    found = check_site.check(tmp_path)
    assert [fault in line for line in found] == [True] if fault else not found


def test_a_section_takes_its_links_and_anchors_along(tmp_path):
    (tmp_path / "_quarto.yml").write_text("sections: {core/host.ipynb: [part]}")
    joined, part = sections.Sections(tmp_path / "_quarto.yml"), Path("core/part.ipynb")
    outside = "[a](core/part.ipynb#limits) [b](core/part.ipynb) [c](core/host.ipynb#limits)"
    assert joined.moved(outside, Path("index.ipynb")) == (
        "[a](core/host.ipynb#part-limits) [b](core/host.ipynb#part) [c](core/host.ipynb#limits)"
    )
    assert joined.moved("## 1. The `x` limit\n[]{#y} [up](#y)\n# code", part) == (
        "### 1. The `x` limit {#part-the-x-limit}\n[]{#part-y} [up](host.ipynb#part-y)\n# code"
    )
    assert joined.heading("# Part\n\n> Small.", part) == "## Part {#part}\n\nSmall."
