"""How the site shows a function or class: its call, its docstring and a table of its arguments.

All is read from the source, so that types appear as they were written and no page has to run."""

import ast
import io
import json
import re
import tokenize
from collections.abc import Iterator
from typing import NamedTuple

from pages import Definition, Manual, Page

PRAGMA = re.compile(r"#\s*(type:\s*ignore(\[[^]]*\])?|noqa(:\s*\w+(,\s*\w+)*)?|fmt:\s*\w+)")


class Argument(NamedTuple):
    name: str  # With its stars, if it has any
    annotation: ast.expr | None
    default: str
    meaning: str
    keyword_only: bool = False


def _meaning(code: str, first: int, last: int) -> str:
    "The comment beside those lines of `code`, or else the comment lines just above them."
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {t.start[0]: t.string for t in tokens if t.type == tokenize.COMMENT}
    texts = {line: PRAGMA.sub("", text).strip("# ") for line, text in comments.items()}
    if beside := texts.get(first) or texts.get(last):
        return beside
    lines, top = code.splitlines(), first
    while top - 1 in texts and lines[top - 2].lstrip().startswith("#"):
        top -= 1
    return " ".join(texts[line] for line in range(top, first)).strip()


def _parameters(function: Definition) -> Iterator[Argument]:
    spec, code = function.node.args, function.cell.code
    ordered = [*spec.posonlyargs, *spec.args]
    defaults = [None] * (len(ordered) - len(spec.defaults)) + spec.defaults
    found = [("", *pair) for pair in zip(ordered, defaults, strict=True)]
    found += [("*", spec.vararg, None)]
    found += [("", *pair) for pair in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    found += [("**", spec.kwarg, None)]
    for stars, node, default in found:
        if node and node.arg not in ("self", "cls"):
            # A comment on the `def` line, or above it, is about the function.
            own_line = node.lineno > function.node.lineno
            yield Argument(
                stars + node.arg,
                node.annotation,
                ast.get_source_segment(code, default) if default else "",
                _meaning(code, node.lineno, (default or node).end_lineno) if own_line else "",
                node in spec.kwonlyargs and not spec.vararg,
            )


def _fields(record: Definition) -> Iterator[Argument]:
    "Of a dataclass, a named tuple or a typed dict."
    code = record.cell.code
    keyword_only = "kw_only=True" in " ".join(map(ast.unparse, record.node.decorator_list))
    for node in record.node.body:
        if not isinstance(node, ast.AnnAssign):
            continue
        name, kind = ast.unparse(node.target), ast.unparse(node.annotation)
        default = ast.get_source_segment(code, node.value) if node.value else ""
        keyword_only |= kind == "KW_ONLY"
        if name[0] != "_" and "ClassVar" not in kind and "init=False" not in default:
            meaning = _meaning(code, node.lineno, node.end_lineno)
            yield Argument(name, node.annotation, default, meaning, keyword_only)


def arguments(definition: Definition, page: Page, manual: Manual) -> list[Argument]:
    "What a caller passes. A class whose constructor takes private arguments is not for calling."
    if isinstance(definition.node, ast.FunctionDef):
        return list(_parameters(definition))
    if constructor := manual.find(f"{definition.name}.__init__", page):
        found = list(_parameters(constructor))
        return [] if any(argument.name[0] == "_" for argument in found) else found
    lineage = reversed(list(manual.lineage(definition, page)))
    return list({field.name: field for record in lineage for field in _fields(record)}.values())


def choices(annotation: ast.expr, page: Page, manual: Manual) -> list[str]:
    "The alternatives of a type, with each `Literal` and each alias of a union spelt out."
    match annotation:
        case ast.Constant(str(quoted)):
            return choices(ast.parse(quoted, mode="eval").body, page, manual)
        case ast.BinOp(left, ast.BitOr(), right):
            return choices(left, page, manual) + choices(right, page, manual)
        case ast.Subscript(ast.Name("NotRequired" | "Required"), inner):
            return choices(inner, page, manual)
        case ast.Subscript(ast.Name("Literal"), values):
            values = getattr(values, "elts", [values])
            return [
                json.dumps(value.value)
                if isinstance(getattr(value, "value", None), str)
                else ast.unparse(value)
                for value in values
            ]
        case ast.Name(name) if alias := manual.assignment(name, page):
            text = ast.unparse(alias)
            if isinstance(alias, ast.BinOp | ast.Constant) or text.startswith("Literal["):
                return choices(alias, page, manual)
    return [re.sub(r"'([^']*)'", r'"\1"', ast.unparse(annotation))]


def _in_a_table(text: str) -> str:
    "Outside backticks, these characters would be read as markup."
    parts = re.split("(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([|<*$@])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def _row(argument: Argument, page: Page, manual: Manual) -> str:
    kinds = choices(argument.annotation, page, manual) if argument.annotation else []
    kinds = [f"`{kind}`" for kind in dict.fromkeys(kinds)]
    kind = " or ".join(filter(None, [", ".join(kinds[:-1]), *kinds[-1:]]))
    default = f" = {' '.join(argument.default.split())}" if argument.default else ""
    match manual.assignment(argument.default, page):
        case ast.Constant(int(number)):  # a constant's name would tell a reader nothing
            default = f" = {number:_}"
    meaning = f"{_in_a_table(argument.meaning)} [{kind}]{{.type}}"
    return f"| `{argument.name}{default}` | {meaning} |"


def entry(definition: Definition, page: Page, manual: Manual) -> str:
    "The reference entry's Markdown, without its heading."
    found, node = arguments(definition, page, manual), definition.node
    names = [argument.name for argument in found]
    if any(keyword_only := [argument.keyword_only for argument in found]):
        names.insert(keyword_only.index(True), "*")
    is_property = any("property" in ast.unparse(d) for d in node.decorator_list)
    parts = []
    if found or (isinstance(node, ast.FunctionDef) and not is_property):
        call = f"{definition.name}({', '.join(names)})"
        parts.append(f"::: {{.signature}}\n```python\n{call}\n```\n:::")
    parts.append(ast.get_docstring(node) or "")
    if rows := [_row(argument, page, manual) for argument in found if argument.meaning]:
        table = ["| Argument | Meaning |", "| --- | ------- |", *rows]
        parts.append("\n".join(["::: {.arguments}", *table, ":::"]))
    return "\n\n".join(parts)
