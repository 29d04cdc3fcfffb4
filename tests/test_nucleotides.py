"`NucleotideTokenizer` against its rules written out plainly, its saved form, and in a corpus."

import json
import pickle
import re
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from helpers import python
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import seqkit as sk
from seqkit.core.rows import Rows
from seqkit.tokenizers.roles import roles_of

pytestmark = pytest.mark.usefixtures("quiet")
Nucleotides = sk.NucleotideTokenizer
MAKERS = {
    "bases": Nucleotides,
    "rna": lambda: Nucleotides(seq_type="rna"),
    "3-mers": lambda: Nucleotides(3, seq_type="rna"),
    "sliding": lambda: Nucleotides(2, overlap=True, seq_type="rna"),
    "transformer": Nucleotides.nucleotide_transformer,
    "dnabert-4": lambda: Nucleotides.dnabert(4),
    "dnabert": Nucleotides.dnabert,
}
TURN = str.maketrans("ACGT", "TGCA")
reads = st.lists(st.text("ACGT", min_size=1, max_size=14) | st.just("N"), max_size=5).map("".join)
ODD = [*"NnRuUacgt|- \n\xa0\0é😀<[", "<mask>", "[MASK]", "<unk>", "[SEP]", "<cls>", "[MAS", "<tag>"]
texts = st.lists(reads | st.sampled_from(ODD), max_size=8).map("".join)


@cache
def made(name):
    return MAKERS[name]()


@pytest.fixture(scope="module", params=MAKERS)
def saved(request, tmp_path_factory):
    tokenizer, folder = made(request.param), tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    return tokenizer, folder, AutoTokenizer.from_pretrained(folder)


def as_dna(text):
    return text.replace("U", "T")


def published(special, k, rest=""):
    tokens = [*special.split(), *map("".join, product("ATCG", repeat=k)), *rest]
    return {token: i for i, token in enumerate(tokens)}


def test_the_published_vocabularies():
    expected = published("<unk> <pad> <mask> <cls> <eos> <bos>", 6, "ATCGN")
    assert made("transformer").get_vocab() == expected
    assert made("transformer").encode("") == [3] and made("dnabert").encode("") == [2, 3]
    for k in range(3, 7):
        assert Nucleotides.dnabert(k).get_vocab() == published("[PAD] [UNK] [CLS] [SEP] [MASK]", k)


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=50)
@given(reads)
def test_tokens_and_their_spans_follow_the_rules(name, text):
    tokenizer, expected = made(name), []
    k = tokenizer.k
    if tokenizer.overlap:
        kmers = [text[i : i + k] for i in range(len(text) - k + 1)]
        expected = [tokenizer.unk_token if "N" in kmer else kmer for kmer in kmers]
    else:
        for stretch in re.split("(N)", text):
            whole = len(stretch) // k * k
            kmers = expected = [*expected, *re.findall("." * k, stretch[:whole]), *stretch[whole:]]
    for spelling in (text, text.lower(), text.replace("T", "U")):
        assert [as_dna(t) for t in tokenizer.tokenize(spelling)] == [as_dna(t) for t in expected]
    starts, ends = roles(name).spans(Rows.from_lists(tokenizer([text, text])["input_ids"]))
    assert [text[a:b] for a, b in zip(starts, ends, strict=True) if a < b] == kmers * 2


@cache
def roles(name):
    return roles_of(made(name))


@settings(max_examples=100)
@given(st.lists(texts, min_size=1, max_size=3))
def test_the_bulk_encoder_and_the_saved_file_agree(saved, batch):
    tokenizer, _, auto = saved
    assert tokenizer(batch)["input_ids"] == auto(batch)["input_ids"]
    assert tokenizer(batch, batch)["input_ids"] == auto(batch, batch)["input_ids"]
    options = {"truncation": True, "max_length": 5, "padding": True}
    assert tokenizer(batch, **options)["input_ids"] == auto(batch, **options)["input_ids"]


@settings(max_examples=50)
@given(st.lists(st.text("ACGT", min_size=6, max_size=15), min_size=1, max_size=3))
def test_decoding_gives_the_bases_back(saved, stretches):
    tokenizer, _, auto = saved
    text = "N".join(stretches)
    assert as_dna(tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True)) == text
    assert as_dna(auto.decode(auto.encode(stretches[0]), skip_special_tokens=True)) == stretches[0]
    ids = tokenizer.encode(tokenizer.mask_token.join([text, text]))
    assert tokenizer.encode(tokenizer.decode(ids), add_special_tokens=False) == ids


def test_decoding_a_masked_batch_keeps_the_places():
    for name, hidden, expected in [
        ("bases", [2], "ANGTACGTACGT"),
        ("transformer", [1], "NNNNNNGTACGT"),
        ("dnabert-4", [2, 3, 4, 5], "ACGTNCGTACGT"),
    ]:
        tokenizer = made(name)
        ids = tokenizer(["ACGTACGTACGT", "ACGTAC"], padding=True, return_tensors="pt")["input_ids"]
        ids[0, hidden] = tokenizer.mask_token_id
        assert tokenizer.batch_decode(ids, skip_special_tokens=True) == [expected, "ACGTAC"]


def test_copies_and_stored_corpora_keep_the_rules(saved, tmp_path):
    tokenizer, folder, auto = saved
    rows = ["ACGTTGCAAGNNACGTACGTC", "ttgacauaRgctagct"]
    (tmp_path / "a.fasta").write_text(f">a\n{rows[0]}\n>b\n{rows[1]}\n")
    sk.Corpus.build(tmp_path / "a.fasta", tokenizer, path=tmp_path / "c")
    corpus, expected = sk.Corpus.open(tmp_path / "c"), tokenizer(rows)["input_ids"]
    assert corpus.column("input_ids") == expected
    assert corpus.report.unknown_symbols == {"N": 2, "R": 1}
    assert sk.Corpus.build(tmp_path / "a.fasta", auto).column("input_ids") == expected
    copies = (Nucleotides.from_pretrained(folder), pickle.loads(pickle.dumps(tokenizer)))
    for copy in (*copies, corpus.tokenizer):
        assert type(copy) is Nucleotides and copy.get_vocab() == tokenizer.get_vocab()
        assert copy(rows)["input_ids"] == expected and not copy._extended


@pytest.mark.parametrize("name", ["bases", "3-mers", "dnabert-4"])
def test_an_added_tag_is_one_token_and_no_bases_are_taken_for_it(name, tmp_path):
    tokenizer = MAKERS[name]()
    plain = tokenizer.encode("NNANNACGTAC", add_special_tokens=False)
    tokenizer.add_tokens(["<cat>"])
    tokenizer.save_pretrained(tmp_path)
    text, expected = "<cat>NNANNACGTAC", [len(tokenizer) - 1, *plain]
    for load in (Nucleotides, AutoTokenizer):
        assert load.from_pretrained(tmp_path).encode(text, add_special_tokens=False) == expected
    table = tokenizer.declare().table
    assert table.encode(Rows.from_strings([text]), ends=False)[0].lists() == [expected]


def test_saved_folders_load_without_seqkit(tmp_path):
    text = "ACGTTGCAAGNacgtacgu"
    for name in MAKERS:
        made(name).save_pretrained(tmp_path / name)
    code = f"""import json, os, sys
sys.modules["seqkit"] = None
from transformers import AutoTokenizer
load = AutoTokenizer.from_pretrained
print(json.dumps({{name: load(name).encode({text!r}) for name in os.listdir()}}))"""
    expected = {name: made(name).encode(text) for name in MAKERS}
    assert json.loads(python("-c", code, cwd=tmp_path)) == expected


def test_another_tokenizers_folder_is_refused(tmp_path):
    sk.CodonTokenizer().save_pretrained(tmp_path / "codon")
    made("bases").save_pretrained(tmp_path / "dna")
    with pytest.raises(ValueError, match="not saved by a NucleotideTokenizer"):
        Nucleotides.from_pretrained(tmp_path / "codon")
    for other in (sk.ProteinTokenizer, sk.FM4BioTokenizer, sk.CodonTokenizer):
        with pytest.raises(ValueError):
            other.from_pretrained(tmp_path / "dna")


def test_the_largest_k():
    tokenizer = Nucleotides(8, overlap=True)
    assert tokenizer.encode("TTTTTTTTA") == [3, 4**8 + 4, 4**8 + 1, 4]


@pytest.mark.parametrize("name", MAKERS)
def test_complements_spell_the_other_strand(name):
    tokenizer, text = made(name), "ACGTTGCAAGGNATTGACCATGCATCA"
    ids = np.array(tokenizer.encode(text, add_special_tokens=False))
    turned = roles(name).complements("turning")[ids[::-1]].tolist()
    other = text.translate(TURN)[::-1]
    assert as_dna(tokenizer.decode(turned, skip_special_tokens=True)) == other
    special = tokenizer.all_special_ids
    assert roles(name).complements("turning")[special].tolist() == special


def test_a_bpe_has_spans_but_no_complements():
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(["AACAACAACGGT"] * 9, 270, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer)
    encoded = tokenizer("AACAACGT", return_offsets_mapping=True)
    spans = roles_of(tokenizer).spans(Rows.from_lists([encoded["input_ids"]]))
    assert list(zip(*spans, strict=True)) == encoded["offset_mapping"]
    with pytest.raises(ValueError, match="both_strands=True"):
        roles_of(tokenizer).complements("turning")


@pytest.mark.parametrize("name", ["bases", "transformer", "dnabert-4"])
def test_ambiguity_codes_are_neither_targets_nor_replacements(name):
    tokenizer = made(name)
    corpus = sk.Corpus.from_sequences(["ACGTTGCAAGGNATTGACCRTGCATCA"] * 200, tokenizer)
    masking = sk.Masking(rate=0.5, mask=0.0, random=1.0)
    (batch,) = sk.MLMLoader(corpus, batch_size=200, masking=masking)
    unread = torch.tensor(tokenizer.convert_tokens_to_ids(["N", tokenizer.unk_token]))
    original = torch.tensor(corpus.column("input_ids"))
    assert (batch["input_ids"][:, : original.shape[1]] != original).any()
    assert not torch.isin(batch["labels"], unread).any()
    assert torch.isin(batch["input_ids"], unread).sum() == torch.isin(original, unread).sum()
    with pytest.raises(ValueError, match=r"unknown symbols \['N'\]"):
        sk.Corpus.from_sequences(["ACGTTGCANACGTACG"], tokenizer, unknown="error")


def test_mistakes_warn():
    protein = "MKVLAGHWQRSTEDNAPMKVLAGHW"
    with pytest.warns(UserWarning, match="use ProteinTokenizer"):
        Nucleotides()(protein)
    with pytest.warns(UserWarning, match="is this the right tokenizer"):
        sk.Corpus.from_sequences([protein], made("transformer"))
    with pytest.warns(UserWarning, match="is this the right tokenizer"):
        sk.MLMCollator(made("bases"))([protein])
    with pytest.warns(UserWarning, match="pass the plain bases"):
        made("dnabert-4")("ACGT CGTA GTAC")
    with pytest.warns(UserWarning, match="fewer than 4 bases"):
        made("dnabert-4")("ACG")
