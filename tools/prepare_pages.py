"""Process the notebooks into _proc/, for Quarto.

nbdev's own commands would also try to install Quarto as root, and their `show_doc` hides which
arguments are keyword-only and links to a source host."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from fastcore.docments import docments
from nbdev.config import get_config
from nbdev.serve import proc_nbs


def _argument(parameter: inspect.Parameter) -> str:
    "As in the source: without module paths or the reprs of objects."
    default = parameter.default
    text = re.sub(
        r"\b([a-z_]\w*\.)+(?=[A-Za-z])", "", str(parameter.replace(default=parameter.empty))
    )
    if default is parameter.empty:
        return text
    return f"{text} = {getattr(default, '__name__', None) or repr(default)}"


class Reference:
    "A `show_doc` renderer: the call, the docstring, and a table of the described arguments."

    def __init__(self, symbol: Callable[..., Any], name: str | None, title_level: int) -> None:
        self.symbol, self.name, self.level = symbol, name or symbol.__qualname__, title_level

    def _repr_markdown_(self) -> str:
        notes = docments(self.symbol, args_kwargs=True)
        signature = inspect.signature(self.symbol)
        parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in parameters]
        call = textwrap.fill(f"{self.name}{inspect.Signature(bare)}", 90, subsequent_indent="    ")
        parts = [f"{'#' * self.level} {self.name}", f"```python\n{call}\n```"]
        parts.append(inspect.getdoc(self.symbol) or "")
        if any(notes.get(p.name) or p.default is not p.empty for p in parameters):
            rows = [f"| `{_argument(p)}` | {notes.get(p.name) or ''} |" for p in parameters]
            parts.append("\n".join(["| Argument | Meaning |", "| ---- | ----- |", *rows]))
        return "\n\n".join(parts)


# At the top level, because nbdev's worker processes import this file anew.
get_config()["renderer"] = f"{__name__}.Reference"

if __name__ == "__main__":
    proc_nbs()
