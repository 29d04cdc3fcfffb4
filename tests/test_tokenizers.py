"The tokenizers against their own saved form, and inside the transformers ecosystem."

import json
import pickle
import re
from itertools import product
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from helpers import plain, python, tiny_esm
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorWithPadding,
    EsmTokenizer,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
    pipeline,
)

import seqkit as sk
from seqkit.core.rows import Rows
from seqkit.corpus.cleaning import Cleaner
from seqkit.tokenizers.saving import load_tokenizer, save_tokenizer

pytestmark = pytest.mark.usefixtures("quiet")
MAKERS = {
    "amplify": sk.ProteinTokenizer,
    "esm2": sk.ProteinTokenizer.esm2,
    "fm4bio": sk.FM4BioTokenizer,
    "dna": sk.CodonTokenizer,
    "rna": lambda **options: sk.CodonTokenizer("rna", **options),
}
PIECES = [*"ACGTUMKXacgtuß|-.*<>[] \t\n\0\x1c\x85\xa0\u2003\u3000é😀", "<mask>", "<MASK>", "[MASK]"]
PIECES += ["<null_1>", "[gMASK]", "[SEP]", "<cdr3>", "</cdr3>", "<UNK>", "[H", "C]", "<mas", "ATG"]
texts = st.lists(
    st.sampled_from(PIECES) | st.characters(exclude_categories=["Cs"]), max_size=14
).map("".join)
SEQUENCES = ["ATGGCCAAAGGG", "ATGGCC", "ATGCCCGGGTTTAAACCC"] * 4


@pytest.fixture(scope="module", params=MAKERS)
def saved(request, tmp_path_factory):
    tokenizer, folder = MAKERS[request.param](), tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    return tokenizer, folder, AutoTokenizer.from_pretrained(folder)


@settings(max_examples=300)
@given(st.lists(texts, min_size=1, max_size=4))
def test_bulk_encoder_call_and_saved_file_agree(saved, batch):
    tokenizer, folder, auto = saved
    from_file = [
        row.ids for row in Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(batch)
    ]
    assert tokenizer._alphabet.encode(Rows.from_strings(batch))[0].lists() == from_file
    assert tokenizer(batch)["input_ids"] == auto(batch)["input_ids"] == from_file
    assert len(tokenizer.tokenize(batch[0])) == len(auto.tokenize(batch[0]))


@pytest.mark.parametrize("name", ["fm4bio", "dna"])
@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from(["left", "right"]),
    st.fixed_dictionaries(
        {
            "padding": st.sampled_from([False, True, "max_length"]),
            "truncation": st.booleans(),
            "add_special_tokens": st.booleans(),
            "pad_to_multiple_of": st.sampled_from([None, 4]),
        }
    ),
)
def test_options_mean_what_they_do_in_transformers(name, pairs, paired, side, options):
    ours = MAKERS[name](padding_side=side, truncation_side=side)
    options |= dict.fromkeys(
        ["return_special_tokens_mask", "return_token_type_ids", "return_length"], True
    )
    # With a limit of 8 an even number of FM4Bio's tokens fits; the odd case has its own test.
    limit = 9 if name == "dna" and options["add_special_tokens"] and paired else 8
    if limit == 9 and options["pad_to_multiple_of"]:
        options["pad_to_multiple_of"] = 3
    options["max_length"] = limit
    first, second = map(list, zip(*pairs, strict=True))
    arguments = (first, second) if paired else (first,)
    theirs = ours(*arguments, return_offsets_mapping=True, **options)  # the other engine
    del theirs["offset_mapping"]
    assert plain(ours(*arguments, **options)) == plain(theirs)


def test_round_trips(saved, tmp_path):
    tokenizer, folder, _ = saved
    for copy in (type(tokenizer).from_pretrained(folder), pickle.loads(pickle.dumps(tokenizer))):
        assert copy.get_vocab() == tokenizer.get_vocab() and not copy._extended
        assert sorted(copy.all_special_ids) == sorted(tokenizer.all_special_ids)
        assert plain(copy(SEQUENCES, padding=True)) == plain(tokenizer(SEQUENCES, padding=True))
    copy.add_tokens(["<tag>"])
    copy.padding_side = "left"
    copy.save_pretrained(tmp_path)
    for load in (type(tokenizer), AutoTokenizer):
        again = load.from_pretrained(tmp_path)
        assert again.encode("<tag>", add_special_tokens=False) == [len(tokenizer)]
        assert again.padding_side == "left" and len(again) == len(tokenizer) + 1


def test_a_saved_tokenizer_loads_beside_its_model_without_seqkit(tmp_path):
    expected = {}
    for name, make in MAKERS.items():
        make().save_pretrained(tmp_path / name)
        tiny_esm(make()).config.save_pretrained(tmp_path / name)
        expected[name] = make().encode("ATGJJ|AUG GCC")
    code = """import json, os, sys
sys.modules["seqkit"] = None
from transformers import AutoTokenizer
load = AutoTokenizer.from_pretrained
print(json.dumps({name: load(name).encode("ATGJJ|AUG GCC") for name in os.listdir()}))"""
    assert json.loads(python("-c", code, cwd=tmp_path)) == expected


def test_another_tokenizers_directory_is_refused(tmp_path):
    sk.CodonTokenizer().save_pretrained(tmp_path / "codon")
    sk.ProteinTokenizer().save_pretrained(tmp_path / "protein")
    for kind, name in [
        (sk.ProteinTokenizer, "codon"),
        (sk.FM4BioTokenizer, "codon"),
        (sk.CodonTokenizer, "protein"),
    ]:
        with pytest.raises(ValueError):
            kind.from_pretrained(tmp_path / name)


@pytest.mark.parametrize("name", ["amplify", "fm4bio", "dna"])
@pytest.mark.parametrize("ours", [False, True])
def test_datasets_map_and_trainer(name, ours, tmp_path):
    tokenizer, dataset = MAKERS[name](), Dataset.from_dict({"sequence": SEQUENCES})
    if ours:
        collator = sk.MLMCollator(tokenizer)
    else:
        collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5)
        dataset = dataset.map(tokenizer, input_columns="sequence", batched=True, num_proc=2)
        assert list(dataset["input_ids"]) == tokenizer(SEQUENCES)["input_ids"]
    model = tiny_esm(tokenizer)
    before = model.lm_head.bias.clone()
    arguments = TrainingArguments(
        tmp_path, max_steps=2, remove_unused_columns=not ours, use_cpu=True
    )
    trainer = Trainer(model, arguments, collator, dataset, processing_class=tokenizer)
    assert 0 < trainer.train().training_loss < 10 and not torch.equal(model.lm_head.bias, before)


def test_a_byte_level_bpe_with_large_ids_and_left_padding(tmp_path):
    promoters = list(sk.read_sequences(sk.sample_path("promoters"))["sequence"])
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        promoters,
        1000,
        special_tokens=["<s>", "</s>", "<pad>", "<unk>", "<mask>"],
        show_progress=False,
    )
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "mask_token": "<mask>"}
    bpe.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, padding_side="left", **names
    )
    sk.Corpus.build(sk.sample_path("promoters"), tokenizer, path=tmp_path / "c")
    corpus = sk.Corpus.open(tmp_path / "c").select(slice(200))
    expected = tokenizer(promoters[:200], padding=True, return_tensors="pt")
    assert expected["input_ids"].max() > 255 and expected["input_ids"][:, 0].max() == 2
    (loaded,) = sk.MLMLoader(corpus, batch_size=200, shuffle=False)
    for batch in (loaded, sk.MLMCollator(tokenizer)(promoters[:200])):
        target = batch["labels"] != -100
        assert torch.equal(
            torch.where(target, batch["labels"], batch["input_ids"]), expected["input_ids"]
        )
        assert torch.equal(batch["attention_mask"], expected["attention_mask"])
        assert batch["labels"][target].min() > 4 and batch["input_ids"][target].min() >= 4


def test_where_a_cut_pair_differs_from_the_saved_tokenizer(tmp_path):
    ours = sk.FM4BioTokenizer()
    ours.save_pretrained(tmp_path)
    auto = AutoTokenizer.from_pretrained(tmp_path)
    assert ours.encode("AA", "GG", truncation=True, max_length=5) == [2, 2, 34, 3, 34]
    assert auto.encode("AA", "GG", truncation=True, max_length=5) == [2, 34, 3, 3, 34]
    for first, second, room in product(range(1, 7), range(1, 7), range(2, 10)):
        pair, options = ("A" * first, "G" * second), {"truncation": True, "max_length": room + 2}
        differ = ours.encode(*pair, **options) != auto.encode(*pair, **options)
        assert differ == (room % 2 == 1 and second >= first > room // 2)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("kind", [DataCollatorWithPadding, DataCollatorForLanguageModeling])
def test_stock_collators_get_an_attention_mask(make, kind):
    tokenizer = make()
    rows = [tokenizer.encode(text) for text in SEQUENCES[:2]]
    mask = kind(tokenizer)([{"input_ids": row} for row in rows])["attention_mask"]
    assert mask.tolist() == [[1] * len(r) + [0] * (len(rows[0]) - len(r)) for r in rows]


@pytest.mark.parametrize("name", ["amplify", "esm2", "fm4bio", "dna"])
def test_the_fill_mask_pipeline(name):
    tokenizer = MAKERS[name]()
    model, text = tiny_esm(tokenizer).eval(), f"ATG{tokenizer.mask_token}GCC"
    ids = tokenizer.encode(text)
    best = (
        model(torch.tensor([ids])).logits[0, ids.index(tokenizer.mask_token_id)].softmax(0).max(0)
    )
    fill = pipeline("fill-mask", model, tokenizer=tokenizer, device="cpu", top_k=1)
    for (guess,) in (fill(text), fill([text, text + "GCC"], batch_size=2)[0]):
        assert guess["token"] == best.indices
        assert guess["score"] == pytest.approx(best.values.item(), rel=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("options", [{}, {"truncation": True, "max_length": 4}, {"padding": True}])
def test_protein_offsets_follow_the_ids(side, options):
    tokenizer = sk.ProteinTokenizer.esm2(padding_side=side, truncation_side=side)
    batch = ["MK<mask>VL", "G"]
    encoded = tokenizer(batch, return_offsets_mapping=True, **options)
    spans = encoded.pop("offset_mapping")
    assert plain(encoded) == plain(tokenizer(batch, **options))
    for row, text in enumerate(batch):
        tokens = tokenizer.convert_ids_to_tokens(encoded["input_ids"][row])
        assert encoded.tokens(row) == tokens
        spelled = ["" if token in ("<cls>", "<eos>", "<pad>") else token for token in tokens]
        assert [text[start:end] for start, end in spans[row]] == spelled


def test_what_the_protein_tokenizer_cannot_do_names_its_remedy():
    tokenizer = sk.ProteinTokenizer.esm2()
    with pytest.raises(ValueError, match="return_offsets_mapping=True"):
        tokenizer("MKV").word_ids()
    assert tokenizer("MKV", return_offsets_mapping=True).word_ids() == [None, 0, 1, 2, None]
    with pytest.raises(ValueError, match="remove_ambiguous"):
        tokenizer("MKV", return_offsets_mapping=True, remove_ambiguous=True)
    ids = tokenizer.encode("MKV")
    text = tokenizer.decode(ids, skip_special_tokens=True)
    with pytest.warns(UserWarning, match=r"join\(text.split\(\)\)"):
        tokenizer.encode(text)
    assert tokenizer.encode("".join(text.split())) == ids


def test_an_esm_folder_gives_esms_ids(tmp_path):
    esm2 = sk.ProteinTokenizer.esm2()
    (tmp_path / "list.txt").write_text("\n".join(esm2.convert_ids_to_tokens(range(33))))
    EsmTokenizer(str(tmp_path / "list.txt")).save_pretrained(tmp_path / "esm")
    loaded = sk.ProteinTokenizer.from_pretrained(tmp_path / "esm")
    assert loaded.encode("MKV<mask>") == esm2.encode("MKV<mask>") == [0, 20, 15, 7, 32, 2]


def test_what_autotokenizer_loaded_can_be_stored(saved, tmp_path):
    tokenizer, _, auto = saved
    (tmp_path / "a.fasta").write_text(">a\natgGCC\n>b\nATGAAA\n")
    sk.Corpus.build(tmp_path / "a.fasta", auto, path=tmp_path / "c")
    corpus, expected = sk.Corpus.open(tmp_path / "c"), tokenizer(["ATGGCC", "ATGAAA"])["input_ids"]
    assert corpus.column("input_ids") == expected
    assert corpus.tokenizer.encode("ATGGCC") == expected[0]


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json"])
def test_a_truncated_file_is_named(saved, file, tmp_path):
    tokenizer, _, _ = saved
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:100])
    for load in (load_tokenizer, type(tokenizer).from_pretrained):
        with pytest.raises(ValueError, match=f"{file} is damaged"):
            load(tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json"])
def test_a_full_disk_is_an_oserror_that_says_where(saved, file, tmp_path):
    tokenizer, _, auto = saved
    (tmp_path / file).symlink_to("/dev/full")
    for save in (tokenizer.save_pretrained, lambda folder: save_tokenizer(auto, folder)):
        with pytest.raises(OSError, match="No space left") as caught:
            save(tmp_path)
        assert str(tmp_path / file if file == "tokenizer.json" else tmp_path) in str(caught.value)


@pytest.mark.parametrize("separator", ["<null_1>", "-", "X"])
@given(st.lists(st.text("MkX*-.|: 1é", max_size=12), min_size=1, max_size=4))
def test_cleaning_with_a_separator_follows_its_rules(separator, batch):
    esm2 = sk.ProteinTokenizer.esm2()
    expected = []
    for text in (text.upper() for text in batch):
        chains = re.split(f"[|:]|{separator}", text)
        expected.append(separator.join(re.sub("[-. 1]", "", c).rstrip("*") for c in chains))
    texts = Rows.from_strings(batch)
    ids, _ = Cleaner(esm2, separator=separator).encode(texts, "", str)
    assert ids.lists() == esm2(expected)["input_ids"]
