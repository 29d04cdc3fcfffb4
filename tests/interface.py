"""What a release offers to programs: import paths, signatures and command-line flags.

`python tests/interface.py > tests/interfaces/COMMIT.json` records a release."""

import inspect
import json
import re
from importlib import import_module

import seqkit as sk
from seqkit.__main__ import _parser


def signature(function):
    "Each parameter's name, kind and default."
    parameters = inspect.signature(function).parameters.values()
    described = (f"{p.name} {p.kind.name} {p.default!r}" for p in parameters if p.name[0] != "_")
    return [re.sub(" at 0x[0-9a-f]+", "", text) for text in described]


def members(value):
    "The signature of a function, or of each public member that seqkit gives a class."
    if not inspect.isclass(value):
        return {"()": signature(value)} if callable(value) else {}
    ours = [base for base in value.__mro__ if base.__module__.startswith("seqkit.")]
    special = ("__init__", "__call__", "__len__", "__iter__", "__getitem__")
    found = {
        n: getattr(value, n) for base in ours for n in vars(base) if n[0] != "_" or n in special
    }
    return {
        name: signature(item) if inspect.isroutine(item) else [] for name, item in found.items()
    }


def flags():
    "Each command's arguments, with how they are read."
    commands = _parser()._subparsers._group_actions[0].choices
    return {
        f"{command} {flag}": [type(action).__name__, action.nargs, action.required]
        for command, parser in commands.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


if __name__ == "__main__":
    public = [getattr(sk, name) for name in dir(sk) if name[0] != "_"]
    names = {f"{value.__module__}:{value.__name__}": value for value in public}
    names |= {f"seqkit:{value.__name__}": value for value in public}
    results = {"seqkit.train": ["Training"], "seqkit.perplexity": ["Perplexity"]}
    for module in ("seqkit.compat.bionemo", "seqkit.compat.florabert", *results):
        for name in results.get(module) or import_module(module).__all__:
            names[f"{module}:{name}"] = getattr(import_module(module), name)
    record = {"names": {path: members(value) for path, value in names.items()}, "flags": flags()}
    print(json.dumps(record, indent=1, sort_keys=True))
