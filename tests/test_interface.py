"A program written against a release keeps working: its imports, calls and flags."

import json
from importlib import import_module
from pathlib import Path

import pytest
from interface import flags, members, signature

RELEASES = [json.loads(p.read_bytes()) for p in Path(__file__).with_name("interfaces").iterdir()]


def breaks(old, new):
    "What a call that fits the `old` parameters could trip over in the `new` ones."
    ordered = [parameter for parameter in old if " POSITIONAL" in parameter]
    required = [p for p in new if p.endswith("_empty'>") and " VAR_" not in p and p not in old]
    moved = [] if new[: len(ordered)] == ordered else ordered
    return [parameter for parameter in old if parameter not in new] + required + moved


@pytest.mark.parametrize(("path", "old"), [item for r in RELEASES for item in r["names"].items()])
def test_a_released_name_imports_and_takes_the_same_calls(path, old):
    module, name = path.split(":")
    new = members(getattr(import_module(module), name))
    assert not old.keys() - new.keys()
    assert not [problem for member in old for problem in breaks(old[member], new[member])]


@pytest.mark.parametrize("release", RELEASES)
def test_released_flags_stay_and_no_new_one_is_required(release):
    old, new = release["flags"], flags()
    assert {flag: new.get(flag) for flag in old} == old
    commands = {flag.split()[0] for flag in old}
    assert not [f for f in new.keys() - old.keys() if f.split()[0] in commands and new[f][-1]]


def test_a_break_is_noticed():
    old = signature(lambda a, b=1, *, c=2: None)
    assert not breaks(old, signature(lambda a, b=1, d=0, *, c=2, e=3: None))
    for changed in (
        lambda a, d=0, b=1, *, c=2: None,
        lambda a, b=1, *, c=3: None,
        lambda a, b=1: None,
        lambda a, b=1, *, c=2, e: None,
    ):
        assert breaks(old, signature(changed))
