"Every recorded output of the originals."

import builtins
import json
from pathlib import Path

import pytest
import torch
from helpers import plain

import seqkit as sk
from seqkit.compat import bionemo

pytestmark = pytest.mark.usefixtures("quiet")
FILES = {
    p.stem: json.loads(p.read_bytes()) for p in Path(__file__).with_name("reference").glob("*.json")
}
TOKENIZERS = {
    "protein_tokenizer": sk.ProteinTokenizer,
    "fm4bio_tokenizer": sk.FM4BioTokenizer,
    "codon_tokenizer": sk.CodonTokenizer,
}


def cases(*names):
    found = [(name, case) for name in names for case in FILES[name]["cases"]]
    return pytest.mark.parametrize(
        ("name", "case"), found, ids=[f"{n}-{c['name']}" for n, c in found]
    )


def check(case, run):
    expected = case["expected"]
    if "torch_seed" in case:
        torch.manual_seed(case["torch_seed"])
    if isinstance(expected, dict) and "raises" in expected:
        with pytest.raises(getattr(builtins, expected["raises"])):
            run()
    else:
        assert plain(run()) == expected


def apply(tokenizer, case):
    if case["op"] == "attributes":
        special = {"len": len(tokenizer), "all_special_ids": sorted(tokenizer.all_special_ids)}
        return {name: special.get(name) or getattr(tokenizer, name) for name in case["input"]}
    method = tokenizer if case["op"] == "call" else getattr(tokenizer, case["op"])
    return method(case["input"], **case["kwargs"])


@cases(*TOKENIZERS)
def test_tokenizer(name, case):
    if case["op"] == "construct":
        check(case, lambda: TOKENIZERS[name](**case["kwargs"]))
    else:
        tokenizer = TOKENIZERS[name](**FILES[name]["configs"][case["config"]])
        check(case, lambda: apply(tokenizer, case))


@pytest.mark.parametrize(("name", "saved"), [(n, s) for n in TOKENIZERS for s in FILES[n]["saved"]])
def test_saved_directory_passes_its_cases(name, saved, tmp_path):
    for file, content in saved["files"].items():
        (tmp_path / file).write_text(content if isinstance(content, str) else json.dumps(content))
    tokenizer = TOKENIZERS[name].from_pretrained(tmp_path)
    own = [case for case in FILES[name]["cases"] if case.get("config") == saved["config"]]
    assert len(own) > 20 and not tokenizer._extended
    for case in own:
        check(case, lambda case=case: apply(tokenizer, case))


@cases("masked_dataset")
def test_masked_dataset(name, case):
    def run():
        rows = [{"sequence": text} for text in FILES[name]["sequences"]]
        dataset = bionemo.AMPLIFYMaskedResidueDataset(rows, **case["kwargs"])
        if case["op"] != "getitem":
            return len(dataset)
        row = dataset[bionemo.EpochIndex(**case["input"])]
        for key, value in row.items():
            assert value.dtype == (torch.bool if key == "loss_mask" else torch.int64)
        for key, value in FILES[name]["constant_fields"].items():
            assert row.pop(key).tolist() == [value] * len(row["text"])
        return row

    check(case, run)


@cases("resampler")
def test_resampler(name, case):
    class Echo:
        def __len__(self):
            return case["input"]["dataset_length"]

        def __getitem__(self, index):
            return index

    def run():
        samples = bionemo.MultiEpochDatasetResampler(Echo(), **case["kwargs"])
        indices = case["input"].get("indices", range(len(samples)))
        return {"len": len(samples), "order": [samples[i] for i in indices]}

    check(case, run)


@cases("collate")
def test_collate(name, case):
    batch = [
        {
            k: torch.tensor(v, dtype=torch.bool if k == "loss_mask" else torch.int64)
            for k, v in row.items()
        }
        for row in case["input"]
    ]
    check(case, lambda: getattr(bionemo, case["op"])(batch, **case["kwargs"]))
