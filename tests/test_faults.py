"The right result wherever an original has a fault. The names are those in the migration guide."

import copy
import json

import numpy as np
import pytest
import torch
from helpers import plain, python
from scipy import special, stats
from transformers import AutoTokenizer, DataCollatorForLanguageModeling, default_data_collator

import seqkit as sk
from seqkit.compat import bionemo, florabert

protein, fm4bio, codon = sk.ProteinTokenizer(), sk.FM4BioTokenizer(), sk.CodonTokenizer()


def widths(encoding):
    return sorted({len(row) for rows in encoding.values() for row in rows})


def test_p1_options_reach_a_single_string():
    encoded = protein("MKV", add_special_tokens=False, return_attention_mask=False)
    assert encoded["input_ids"] == [22, 17, 9] and "attention_mask" not in encoded


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        pytest.param(["MKV"], {"padding": "max_length", "max_length": 16}, [16], id="p2"),
        pytest.param(["MKV"], {"padding": "max_length", "max_length": 10}, [10], id="p2-odd"),
        pytest.param(["M"], {"padding": True, "pad_to_multiple_of": 4}, [4], id="p3"),
        pytest.param(["M"], {"padding": True, "pad_to_multiple_of": None}, [3], id="p3-none"),
        pytest.param(
            ["MKVLAG"], {"padding": True, "truncation": True, "max_length": 5}, [5], id="p5"
        ),
        pytest.param(["A" * 12, "M"], {"padding": True, "max_length": 5}, [16], id="p6"),
        pytest.param(["MKV", "M"], {"padding": "do_not_pad"}, [3, 5], id="p7-pad"),
        pytest.param(["MKV"], {"truncation": "do_not_truncate", "max_length": 2}, [5], id="p7-cut"),
        pytest.param(["MKV"], {"return_token_type_ids": True}, [5], id="p11"),
    ],
)
def test_widths(texts, options, expected):
    assert widths(protein(texts, **options)) == expected


@pytest.mark.parametrize("key", ["special_tokens_mask", "attention_mask"])
def test_p4_masks_can_be_left_out(key):
    encoded = protein(["MKV", "M"], padding=True, **{f"return_{key}": False})
    assert key not in encoded and len(encoded) == 3


def test_p7_pad_without_padding():
    assert widths(protein.pad(protein(["MKV", "M"]), padding=False)) == [3, 5]


def test_p8_the_callers_batch_is_not_changed():
    batch = dict(protein(["MXKVLAG", "M"]))
    before = copy.deepcopy(batch)
    results = protein.pad(batch), protein.truncate(batch, 4), protein.remove_ambiguous(batch)
    assert batch == before and [widths(result) for result in results] == [[16], [3, 4], [3, 8]]


def test_p9_defaults_tensors_labels_and_empty_batches():
    short = sk.ProteinTokenizer(model_max_length=4)
    assert widths(short.truncate(short(["MKVLAG"]))) == [4]
    rows = [{"input_ids": torch.tensor([3, 2, 4]), "labels": torch.tensor([-100, 7, -100])}]
    padded = protein.pad(rows, pad_to_multiple_of=4)
    assert plain(padded) == {"input_ids": [[3, 2, 4, 0]], "labels": [[-100, 7, -100, -100]]}
    assert protein([])["input_ids"] == [] and len(protein.pad([])["input_ids"]) == 0


def test_p10_end_tokens_everywhere(tmp_path):
    protein.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert protein.encode("MKV") == loaded.encode("MKV") == [3, 22, 17, 9, 4]


def test_p11_pairs_are_refused_or_separated():
    with pytest.raises(ValueError, match="text_pair"):
        protein("MK", text_pair="V")
    assert protein.encode("MK", "V") == [3, 22, 17, 4, 9, 4]


def test_p12_left_padding():
    encoded = sk.ProteinTokenizer(padding_side="left")("M", padding=True, pad_to_multiple_of=4)
    assert encoded["input_ids"] == [0, 3, 22, 4] and encoded["position_ids"] == [0, 0, 1, 2]


@pytest.mark.parametrize("name", ["vocab.txt", "vocab_protein.txt"])
def test_f1_either_vocabulary_file_loads(name, tmp_path):
    (tmp_path / name).write_text("[PAD]\n-\n[MASK]\n[SEP]\nM")
    (tmp_path / "tokenizer_config.json").write_text("{}")
    assert sk.FM4BioTokenizer.from_pretrained(tmp_path).encode("M|") == [4, 3, 3]


def test_f2_unknown_letters_never_merge():
    assert fm4bio.encode("MJJK") == [17, 27, 27, 12, 34]
    with pytest.warns(UserWarning, match="lower-case"):
        assert sk.FM4BioTokenizer().encode("mkv") == [27, 27, 27, 34]


def test_f3_separators_survive_their_neighbours():
    assert fm4bio(["MK||A", "M*|K"])["input_ids"] == [[17, 12, 34, 34, 2, 34], [17, 27, 34, 12, 34]]


def test_f4_token_types():
    assert fm4bio("M", "K", return_token_type_ids=True)["token_type_ids"] == [0, 0, 1, 1]


def test_f5_decoding_keeps_gaps():
    assert fm4bio.decode([17, 27, 12, 34], skip_special_tokens=True) == "M - K"


def test_f6_the_prefix_is_optional(tmp_path):
    assert fm4bio.save_vocabulary(tmp_path) == (str(tmp_path / "vocab.txt"),)
    assert fm4bio.save_vocabulary(tmp_path, "x") == (str(tmp_path / "x-vocab.txt"),)
    assert (tmp_path / "vocab.txt").read_text().split("\n") == fm4bio.all_tokens


def test_c1_a_partial_codon_warns_or_raises():
    with pytest.warns(UserWarning, match="partial codon"):
        assert codon.encode("ATGGC") == [0, 19, 1]
    with pytest.raises(ValueError, match="partial codon"):
        sk.CodonTokenizer(partial="error")(["ATG", "ATGGC"])


@pytest.mark.parametrize("text", ["AUGGCC", "ATG GCC", "ATG\nGCC", "A TGG\r\nCC"])
def test_c2_c3_spelling_and_whitespace(text):
    assert codon.encode(text) == sk.CodonTokenizer("rna").encode(text) == [0, 19, 42, 1]


def test_c4_a_spelled_out_mask():
    assert codon.encode("ATG<MASK>TAA") == [0, 19, 4, 53, 1]


def test_c5_decoding_a_tensor():
    assert codon.decode(torch.tensor([0, 19, 1])) == "ATG"


def masked(text, **options):
    return bionemo.AMPLIFYMaskedResidueDataset([{"sequence": text}], **options)


@pytest.mark.parametrize(("all_windows", "last_tokens"), [(False, {8}), (True, {8, 4})])
def test_d1_the_last_window_on_request(all_windows, last_tokens):
    dataset = masked("MKVLAG", max_seq_length=7, mask_prob=0, all_windows=all_windows)
    assert {int(dataset[epoch, 0]["text"][-1]) for epoch in range(30)} == last_tokens


def test_d2_the_pool_is_the_vocabularys_letters():
    options = {"mask_prob": 1, "mask_token_prob": 0, "mask_random_prob": 1}
    dataset = masked("W" * 500, tokenizer=sk.ProteinTokenizer.esm2(), **options)
    assert set(dataset[0]["text"][1:-1].tolist()) == set(range(4, 29))


def test_d3_indexes_and_seeds():
    dataset = masked("MKVLAG" * 9, seed=None)
    with pytest.raises(IndexError):
        dataset[bionemo.EpochIndex(0, -1)]
    again = masked("MKVLAG" * 9, seed=dataset.seed)
    assert plain(dataset[0]) == plain(again[bionemo.EpochIndex(0, 0)])


@pytest.mark.parametrize("options", [{"mask_prob": 1.5}, {"random_mask_strategy": "amino_acids"}])
def test_d4_bad_arguments(options):
    with pytest.raises(ValueError):
        masked("MKV", **options)


def test_d5_min_length_never_cuts():
    batch = bionemo.bert_padding_collate_fn([masked("MKVLA")[0]], 0, min_length=3)
    assert batch["text"].shape == (1, 7)


def test_d6_one_row_can_be_shuffled():
    dataset = masked("MKVLAG")
    assert plain(bionemo.MultiEpochDatasetResampler(dataset, 2)[1]) == plain(dataset[1, 0])


@pytest.fixture
def load(tmp_path):
    def load(*texts, tokenizer=fm4bio, shuffle=False, **options):
        files = [tmp_path / f"{abs(hash(text))}.txt" for text in texts]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        return florabert.load_datasets(
            tokenizer, *files, shuffle=shuffle, cache_dir=tmp_path, **options
        )

    return load


def test_l1_one_residue_is_not_empty(load):
    assert list(load("sequence\tn\nM\t1\n\t2\n", filter_empty=True)["train"]["sequence"]) == ["M"]
    encode = florabert.make_preprocess_function(fm4bio, None)
    assert [florabert.filter_empty_sequence(encode(text)) for text in ("M", "")] == [True, False]


@pytest.mark.parametrize("cells", [["NA", "NULL", ""], ["INF", "INF"]])
def test_l2_sequences_stay_text(cells, load):
    rows = load("sequence\tn\n" + "".join(f"{cell}\t1\n" for cell in cells))["train"]
    assert list(rows["sequence"]) == cells and list(rows["input_ids"]) == fm4bio(cells)["input_ids"]


def test_l3_text_files(load):
    assert load("\ufeffMK\nV\n", file_type="text")["train"]["input_ids"][0] == [17, 12, 34]


def test_l4_no_length_limit_means_no_fixed_width(load):
    assert [*map(len, load("sequence\nMKV\nM\n")["train"]["input_ids"])] == [4, 2]


def test_l5_the_documented_options_work(load):
    text = "sequence\tlabels\n" + "".join(f"M\t[{i}]\n" for i in range(16))
    rows = load(text, transformation="log", nshards=2, shuffle=True, n_workers=2)["train"]
    assert np.allclose(np.ravel(list(rows["labels"])), np.log1p([3, 6, 1, 0, 7, 5, 4, 2]))


def test_l6_threshold_boxcox_and_short_rows(load):
    train = [[2, 1, 3], [0.5, 0.2, 0.9], [9, 4, 0], [5, 30, 1]]
    text = "sequence\tlabels\n" + "".join(f"MK\t{json.dumps(row)}\n" for row in train)
    assert list(load(text, threshold=1)["train"]["labels"]) == [train[0], *train[2:]]
    splits = load(text, "sequence\tlabels\nM\t[7, 7, 7]\n", transformation="boxcox")
    powers = [stats.boxcox(column + 1)[1] for column in np.array(train).T]
    assert np.allclose(splits["eval"][0]["labels"], special.boxcox(8, powers))
    with pytest.raises(ValueError, match="fewer than kmer"):
        load(text, kmer=3)


def test_l7_near_misses_are_refused():
    for name in ("language_model", "LanguageModel", "langauge-model", "mlm"):
        with pytest.raises(ValueError, match="language-model"):
            florabert.load_data_collator(name, protein, 0.15)
    with pytest.raises(AssertionError):
        florabert.load_data_collator("language-model", protein)
    collator = florabert.load_data_collator("language-model", protein, 0.2)
    assert isinstance(collator, DataCollatorForLanguageModeling) and collator.mlm_probability == 0.2
    assert florabert.load_data_collator("pred") is default_data_collator


def test_importing_florabert_sets_no_environment_variable():
    code = "import os; e = dict(os.environ); import seqkit.compat.florabert; print(e == os.environ)"
    assert python("-c", code).strip() == "True"
