"The tokenizers against their own saved form, and inside the transformers ecosystem."

import json
import pickle

import pytest
import torch
from datasets import Dataset
from helpers import plain, python, tiny_esm
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import (
    AutoTokenizer,
    BertTokenizer,
    DataCollatorForLanguageModeling,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

import seqkit as sk
from seqkit.core.rows import Rows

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
    options |= {"max_length": 8, "truncation": options["truncation"] and not paired}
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
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer,
        padding_side="left",
        add_bos_token=True,
        add_eos_token=True,
        **names,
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


def test_a_tokenizer_that_wants_spaces_between_residues():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"LAGVESIKRDTPNQFYHMCWXUBZO"]
    protbert = BertTokenizer({token: i for i, token in enumerate(tokens)}, do_lower_case=False)
    assert (
        sk.Corpus.from_sequences(["LAG", "L A G"], protbert).column("input_ids")
        == [[2, 5, 6, 7, 3]] * 2
    )
