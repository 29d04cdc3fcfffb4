"Check the rendered site: its links, what it loads, its examples, its argument tables and search."

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from check_pages import name_errors

EMPTY_TAGS = {"br", "col", "hr", "img", "input", "link", "meta", "source", "wbr"}
OTHER_HOST = re.compile(r"""(?:@import\s*|url\(\s*)["']?((?:https?:)?//[^"')\s]+)""")


class Rendered(HTMLParser):
    "What one HTML file holds."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.loads: list[str] = []  # What the browser fetches by itself
        self.anchors: set[str] = {""}
        self.sections: Counter[str] = Counter()  # By id
        self.examples: list[str] = []
        self.arguments: list[list[str]] = []  # Each table row's name and meaning, without its type
        self.text = ""
        self._open: list[set[str]] = []  # The tag and the classes of each enclosing element
        self.feed(path.read_text("utf-8"))

    def _within(self) -> set[str]:
        return set().union(*self._open)

    def _in_example(self) -> bool:
        within = self._within()
        return {"pre", ".python"} <= within and not within & {".library-source", ".signature"}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = {name: value for name, value in attrs if value}
        addresses = [found[name] for name in ("href", "src") if name in found]
        self.links += addresses
        self.loads += addresses if tag != "a" else []
        self.anchors.add(found.get("id", ""))
        if tag == "section" and "id" in found:
            self.sections[found["id"]] += 1
        if tag in EMPTY_TAGS:
            return
        self._open.append({tag, *(f".{name}" for name in found.get("class", "").split())})
        if tag == "pre" and self._in_example():
            self.examples.append("")
        elif tag == "tr" and {".arguments", "tbody"} <= self._within():
            self.arguments.append([])
        elif tag == "td" and ".arguments" in self._within():
            self.arguments[-1].append("")

    def handle_endtag(self, tag: str) -> None:
        if any(tag in element for element in self._open):
            while tag not in self._open.pop():
                pass

    def handle_data(self, data: str) -> None:
        within = self._within()
        if "style" in within:
            self.loads += OTHER_HOST.findall(data)
        elif "script" not in within:
            self.text += data
        if self._in_example():
            self.examples[-1] += data
        elif {".arguments", "td"} <= within and ".type" not in within:
            self.arguments[-1][-1] += data


def dead_links(path: Path, pages: dict[Path, Rendered], site: Path) -> Iterator[str]:
    yield from re.findall(r"\]\([^)\s]+\.(?:html|ipynb)[^)]*\)", pages[path].text)  # left as text
    for link in pages[path].links:
        url = urlsplit(link)
        if not url.scheme and not url.netloc:
            base = site if url.path.startswith("/") else path.parent
            target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
            missing = target in pages and unquote(url.fragment) not in pages[target].anchors
            if missing or not target.exists():
                yield link


def page_faults(page: Rendered, searchable: str) -> Iterator[str]:
    yield from (f"loads {link} from another host" for link in page.loads if urlsplit(link).netloc)
    yield from name_errors(page.examples)
    # Links reach only the first of them, and search only the last.
    yield from (f"two sections are #{name}" for name, count in page.sections.items() if count > 1)
    if curly := re.search(r".{0,20}[“”].{0,20}", page.text):
        yield f"curly quotes, which Python does not read: {curly[0]}"
    for argument, meaning in page.arguments:
        name = argument.partition(" =")[0].strip("* ")
        if not meaning.strip() or "type: ignore" in meaning:
            yield f"{name} has no description"
        # The signature alone names the argument, so look for its description too.
        if any(word not in searchable for word in re.findall(r"\w+", f"{name} {meaning}")):
            yield f"search does not find {name}"


def check(site: Path) -> list[str]:
    "Each fault of the site, with its page."
    site = site.resolve()
    pages = {path: Rendered(path) for path in sorted(site.rglob("*.html"))}
    index = json.loads((site / "search.json").read_bytes())
    found = [] if any(page.arguments for page in pages.values()) else ["no argument table found"]
    found += [] if any(page.examples for page in pages.values()) else ["no example found"]
    for path, page in pages.items():
        name = path.relative_to(site).as_posix()
        searchable = " ".join(item["text"] for item in index if item["href"].split("#")[0] == name)
        found += [f"{name}: dead link {link}" for link in dead_links(path, pages, site)]
        found += [f"{name}: {fault}" for fault in page_faults(page, searchable)]
    for path in site.rglob("*.css"):
        addresses = OTHER_HOST.findall(path.read_text("utf-8"))
        found += [f"{path.name}: loads {link} from another host" for link in addresses]
    return found


if __name__ == "__main__":
    if found := check(Path(sys.argv[1])):
        sys.exit("\n".join(found))
    print("The site is in order")
