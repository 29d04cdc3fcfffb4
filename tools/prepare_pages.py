"""Process the notebooks into _proc/, for Quarto.

nbdev's own commands would also try to install Quarto as root."""

import re

from nbdev.config import get_config
from nbdev.serve import proc_nbs

# nbdev links every known `name`, even one that is already the text of a link.
LINK_IN_A_LINK = re.compile(r"\[\[(`[^`]+`)\]\([^)]+\)\]\(")

# At the top level, because nbdev's worker processes import this file anew.
get_config()["renderer"] = "reference.Reference"

if __name__ == "__main__":
    for page in proc_nbs().rglob("*.ipynb"):
        page.write_text(LINK_IN_A_LINK.sub(r"[\1](", page.read_text("utf-8")), "utf-8")
