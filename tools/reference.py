"""How the site shows a function or class.

nbdev's own `show_doc` hides which arguments are keyword-only, and links to a source host."""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from fastcore.docments import docments

import seqkit


def _exported(name: str) -> Any:
    "A class defined in a notebook has no source to read its fields' comments from. Its export has."
    modules = (import_module(found.name) for found in walk_packages(seqkit.__path__, "seqkit."))
    return next(vars(module)[name] for module in modules if name in vars(module))


def _argument(parameter: inspect.Parameter) -> str:
    "As in the source: without module paths or the reprs of objects."
    default = parameter.default
    text = re.sub(
        r"\b([a-z_]\w*\.)+(?=[A-Za-z])", "", str(parameter.replace(default=parameter.empty))
    )
    if default is parameter.empty:
        return text
    return f"{text} = {getattr(default, '__name__', None) or repr(default)}"


def _describe(symbol: Callable[..., Any], name: str) -> str:
    "The call, the docstring, and a table of the described arguments."
    symbol = _exported(symbol.__name__) if is_dataclass(symbol) else symbol
    notes = docments(symbol, args_kwargs=True)
    is_error = isinstance(symbol, type) and issubclass(symbol, Exception)
    signature = inspect.Signature() if is_error else inspect.signature(symbol)
    if any(
        parameter.startswith("_") for parameter in signature.parameters
    ):  # not for users to call
        return inspect.getdoc(symbol) or ""
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in parameters]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 90, subsequent_indent="    ")
    parts = [f"```python\n{call}\n```", inspect.getdoc(symbol) or ""]
    if any(notes.get(p.name) or p.default is not p.empty for p in parameters):
        rows = [f"| `{_argument(p)}` | {notes.get(p.name) or ''} |" for p in parameters]
        parts.append("\n".join(["| Argument | Meaning |", "| ---- | ----- |", *rows]))
    return "\n\n".join(parts)


class Reference:
    "A `show_doc` renderer. It works at once, because IPython swallows a display method's errors."

    def __init__(self, symbol: Callable[..., Any], name: str | None, title_level: int) -> None:
        name = name or symbol.__qualname__
        self.text = f"{'#' * title_level} {name}\n\n{_describe(symbol, name)}"

    def _repr_markdown_(self) -> str:
        return self.text
