"Fail if a page of the rendered site links to a page, file or anchor that is not there."

import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    "The links and anchors of one HTML file."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.unrendered: list[str] = []  # Markdown links left as text
        self.anchors: set[str] = {""}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if value and name in ("href", "src")]
        self.anchors |= {value for name, value in attrs if value and name == "id"}

    def handle_data(self, data: str) -> None:
        self.unrendered += re.findall(r"\]\([^)\s]+\.(?:html|ipynb)[^)]*\)", data)


def dead_links(site: Path) -> list[str]:
    "Each dead internal link, with its page."
    pages = {path: Page(path) for path in site.resolve().rglob("*.html")}
    dead = [] if pages else [f"{site} has no pages"]
    for path, page in pages.items():
        dead += [f"{path.relative_to(site.resolve())}: {text}" for text in page.unrendered]
        for link in page.links:
            url = urlsplit(link)
            if not url.scheme and not url.netloc:
                base = site if url.path.startswith("/") else path.parent
                target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
                missing = target in pages and unquote(url.fragment) not in pages[target].anchors
                if missing or not target.exists():
                    dead.append(f"{path.relative_to(site.resolve())}: {link}")
    return dead


if __name__ == "__main__":
    if found := dead_links(Path(sys.argv[1])):
        sys.exit("Dead links:\n" + "\n".join(found))
    print("No dead links")
