"`score_variants` against loops that run the model on one sequence at a time."

import numpy as np
import pytest
import torch
from helpers import TINY, sharp, tiny_esm
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertForMaskedLM, EsmTokenizer, PreTrainedTokenizerFast

import seqkit as sk

ESM = sk.ProteinTokenizer.esm2()
WILD = "MKVLAGHWQCDEFIPRSTYN"


@pytest.fixture(scope="module")
def model():
    return sharp(tiny_esm(ESM, token_dropout=True))


@torch.no_grad()
def odds(model, ids, place, mask=None):
    ids = torch.tensor([ids])
    if mask is not None:
        ids[0, place] = mask
    return model.eval()(ids).logits[0, place].log_softmax(0)


def ratio(model, tokenizer, text, place, new, masked=True):
    ids = tokenizer(text)["input_ids"]
    table = odds(model, ids, place, tokenizer.mask_token_id if masked else None)
    return float(table[tokenizer.convert_tokens_to_ids(new)] - table[ids[place]])


def window(text, i, room):
    start = min(max(i - room // 2, 0), max(len(text) - room, 0))
    return text[start : start + room], i - start + 1


def likelihood(model, text, room=99):
    total = 0
    for i in range(len(text)):
        piece, place = window(text, i, room)
        ids = ESM(piece)["input_ids"]
        total += float(odds(model, ids, place, 32)[ids[place]])
    return total


def close(got, expected):
    np.testing.assert_allclose(got, expected, atol=2e-4)


def foreign(tokens, pattern):
    vocab = {token: i for i, token in enumerate(["<unk>", "<pad>", "<mask>", *tokens])}
    inner = Tokenizer(models.WordLevel(vocab, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
    special = {f"{name}_token": f"<{name}>" for name in ("unk", "pad", "mask")}
    return PreTrainedTokenizerFast(tokenizer_object=inner, **special)


@pytest.mark.parametrize("method", ["masked", "wildtype"])
@pytest.mark.parametrize("room", [7, 8, 19, 20])
def test_each_position_is_scored_in_its_centred_window(model, method, room):
    order = np.random.default_rng(0).permutation(len(WILD)).tolist()
    variants = [f"{WILD[i]}{i + 1}{new}" for new in "AW" for i in order]
    expected = [
        ratio(model, ESM, *window(WILD, i, room), new, method == "masked")
        for new in "AW"
        for i in order
    ]
    options = {"method": method, "max_length": room + 2, "max_tokens": 70}
    close(sk.score_variants(model, ESM, WILD, variants, **options), expected)


@pytest.mark.parametrize("room", [9, 20, 30])
def test_pseudo_compares_whole_sequences(model, room):
    wholes = [WILD[:5] + WILD[7:], WILD + "GG", "MRVLW" + WILD[5:], WILD]
    expected = [likelihood(model, t, room) - likelihood(model, WILD, room) for t in wholes]
    variants = [*wholes, "K2R:A5W", "WT"]
    got = sk.score_variants(model, ESM, WILD, variants, method="pseudo", max_length=room + 2)
    close(got, [*expected, expected[2], 0])
    assert got[3] == got[5] == 0


def test_pseudo_agrees_with_pseudo_perplexity(model):
    result = sk.pseudo_perplexity(model, sk.Corpus.from_sequences([WILD, WILD[2:]], ESM))
    wild, mutant = -np.log(result.per_sequence) * result.residues
    close(sk.score_variants(model, ESM, WILD, [WILD[2:]], method="pseudo"), [mutant - wild])


@pytest.mark.parametrize(("method", "rows"), [("masked", [2]), ("wildtype", [1]), ("pseudo", [80])])
def test_nothing_is_computed_twice(model, method, rows):
    seen = []
    with model.register_forward_hook(lambda _, __, out: seen.append(len(out.logits))):
        variants = ["K2R", "K2R", "K2A", "K2R:A5G", "L4L"]
        sk.score_variants(model, ESM, WILD, variants, method=method, max_tokens=2000)
    assert seen == rows


def test_spellings_of_one_variant_agree(model):
    first, second = sk.score_variants(model, ESM, WILD, ["K2R", "A5G"])
    doubles = [f"K2R{mark}A5G" for mark in [":", ";", ",", "/", "+", " ", " : "]]
    doubles += [" k2r:a5g\n", "K 2 R:A 5 G", "A5G:L4L:K2R", "MRVLG" + WILD[5:]]
    close(sk.score_variants(model, ESM, f" {WILD.lower()}*\n", np.array(doubles)), first + second)
    close(sk.score_variants(model, ESM, WILD, iter(["K-1R", "A2G"]), offset=-2), [first, second])
    nothing = ["WT", "wild type", "_wt", "", "A5A", "A5=", "*21*", WILD]
    assert sk.score_variants(model, ESM, WILD, nothing).tolist() == [0] * 8


@pytest.mark.parametrize("method", ["masked", "wildtype", "pseudo"])
def test_no_variants_and_stops(model, method):
    assert sk.score_variants(model, ESM, WILD, [], method=method).shape == (0,)
    with pytest.warns(UserWarning, match=r"2 of the variants, such as 'K2R:A5\*'"):
        got = sk.score_variants(model, ESM, WILD, ["K2R", "K2R:A5*", "*21Q"], method=method)
    assert np.isnan(got).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (["K25R", "A28G"], "'K25R' has K at 25, but the sequence runs from 1 to 20: offset=24 "),
        (["K1R"], "has M there: offset=0 would fit$"),
        (["M0A"], "offset=0 would fit"),
        (["K2R", "A5G", "W3A"], "'W3A'.*check this variant"),
        (["K3R", "A6G", "L5A", "W1A"], "offset=2 would fit 75%"),
        (["B3R"], "check the sequence"),
        (["K2R:K2A"], "position 2 twice"),
        (["K2J"], "'J', which the model does not predict"),
        (["K2"], "cannot read the variant 'K2'"),
        (["K2RA5G"], "cannot read"),
        (["K2del"], "whole mutant sequence"),
        ([WILD[1:]], "pass method='pseudo'"),
        (["J" + WILD[1:]], "unknown symbols"),
        (["control"], "neither a substitution"),
        (["nan"], "holds no sequence"),
        (["K2R", float("nan")], "variant 1 is not a string"),
        ("K2R", "list of strings"),
    ],
)
def test_a_bad_variant_is_named(model, variants, message):
    with pytest.raises(ValueError, match=message):
        sk.score_variants(model, ESM, WILD, variants)


def test_a_model_or_option_that_does_not_fit_is_refused(model):
    for arguments, options, message in [
        ((model.esm, ESM, WILD), {}, "AutoModelForMaskedLM"),
        ((model, sk.ProteinTokenizer(), WILD), {}, "mask id"),
        ((model, ESM, ""), {}, "no sequence"),
        ((model, ESM, "MK|VL"), {}, "separator="),
        ((model, ESM, WILD), {"method": "mask"}, "method must be"),
        ((model, ESM, WILD), {"offset": 1.0}, "whole number"),
        ((model, ESM, WILD), {"max_tokens": 50}, "cannot hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            sk.score_variants(*arguments, ["K2R"], **options)


def test_bases_for_a_protein_model_are_noticed(model):
    with pytest.warns(UserWarning, match="look like nucleotides"):
        sk.score_variants(model, ESM, "ACGT" * 6, ["A1G"])


def test_the_models_mode_precision_and_tokenizer_class_do_not_matter(tmp_path, quiet):
    model, variants = sharp(tiny_esm(ESM, hidden_dropout_prob=0.5)), ["K2R", "A7G"]
    text = "MKJJVLAGHWQ"  # each unknown residue has a number
    expected = [ratio(model, ESM, text, 2, "R"), ratio(model, ESM, text, 7, "G")]
    (tmp_path / "vocab.txt").write_text("\n".join(ESM.convert_ids_to_tokens(range(33))))
    theirs = EsmTokenizer(str(tmp_path / "vocab.txt"), padding_side="left")
    close(sk.score_variants(model.train(), theirs, text, variants), expected)
    assert model.training
    for kind in (torch.float16, torch.bfloat16):
        assert np.allclose(sk.score_variants(model.to(kind), ESM, text, variants), expected, 0, 0.3)


def test_the_window_is_the_models_own_length():
    ids = {"vocab_size": 33, "pad_token_id": 1, "max_position_embeddings": 10}
    for model in [
        tiny_esm(ESM, max_position_embeddings=12),
        tiny_esm(ESM, max_position_embeddings=12, position_embedding_type="absolute"),
        BertForMaskedLM(BertConfig(**TINY, **ids)),
    ]:
        expected = ratio(sharp(model), ESM, *window(WILD, 9, 8), "A")
        close(sk.score_variants(model, ESM, WILD, ["C10A"]), [expected])
    with pytest.raises(ValueError, match="has 10 positions"):
        sk.score_variants(model, ESM, WILD, ["C10A"], max_length=11)


def test_numbers_run_on_through_chains(model):
    expected = ratio(model, ESM, "MKV-LAG", 6, "W")
    close(sk.score_variants(model, ESM, "MKV|LAG", ["A5W"], separator="-"), [expected])
    fm4bio = sk.FM4BioTokenizer()
    model = sharp(tiny_esm(fm4bio))
    place = fm4bio("MKV|LAG")["input_ids"].index(fm4bio.convert_tokens_to_ids("A"))
    expected = ratio(model, fm4bio, "MKV|LAG", place, "W")
    close(sk.score_variants(model, fm4bio, "MKV:LAG", ["A5W"]), [expected])


def test_codons_by_their_number_or_their_bases():
    codons, gene = sk.CodonTokenizer(), "ATGGCTAAACTGTAA"
    model = sharp(tiny_esm(codons))
    expected = [ratio(model, codons, gene, 2, new) for new in ["GCC"] * 3 + ["ACC", "TAG"]]
    variants = ["GCT2GCC", "gcu2gcc", "T6C", "G4A:T6C", "GCT2TAG"]
    close(sk.score_variants(model, codons, gene, variants), expected)
    for variants, offset, message in [
        (["GCT24GCC", "AAA25AAG"], 1, "offset=23 would fit"),
        (["K3R"], 1, "not written in bases"),
        (["GCT2GCC:T6A"], 1, "twice"),
        (["GCT3GCC", "T7A"], 2, "score them apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            sk.score_variants(model, codons, gene, variants, offset=offset)


def test_bases_and_kmers():
    pairs = [a + b for a in "ACGT" for b in "ACGT"]
    for tokenizer, expected in [
        (foreign("ACGTN", "."), [(3, "A"), (5, "C")]),
        (foreign([*pairs, *"ACGTN"], "[ACGT]{2}|."), [(2, "AT"), (3, "C")]),
    ]:
        model = sharp(tiny_esm(tokenizer))
        expected = [ratio(model, tokenizer, "ACNGTA", *one) for one in expected]
        close(sk.score_variants(model, tokenizer, "ACNGTA", ["G4A", "A6C"]), expected)
    pieces = foreign([*"ACGT", "AC", "GTA"], "GTA|AC|.")
    model = tiny_esm(pieces)
    assert sk.score_variants(model, pieces, "ACGTA", ["ACCTA"], method="pseudo")[0] < 0
    with pytest.raises(ValueError, match="uneven tokens"):
        sk.score_variants(model, pieces, "ACGTA", ["G3C"])
    words = foreign(pairs, "[ACGT]+")
    words.backend_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(ValueError, match="overlapping"):
        sk.score_variants(tiny_esm(words), words, "AC CG GT TA AA", ["G3C"])


def test_the_nucleotide_tokenizers(quiet):
    text = "ACGTACGGATCCTNAAGCTTGC"
    for tokenizer, expected in [
        (sk.NucleotideTokenizer(), [(8, "A"), (13, "C"), (16, "T")]),
        (sk.NucleotideTokenizer.nucleotide_transformer(), [(2, "GAATCC"), (3, "C"), (5, "ATGCTT")]),
    ]:
        model = sharp(tiny_esm(tokenizer))
        expected = [ratio(model, tokenizer, text, *one) for one in expected]
        close(sk.score_variants(model, tokenizer, text, ["G8A", "U13C", "A16T"]), expected)
        with pytest.raises(ValueError, match="'N', which the model does not predict"):
            sk.score_variants(model, tokenizer, text, ["N14A"])
    dnabert = sk.NucleotideTokenizer.dnabert(3)
    with pytest.raises(ValueError, match="overlapping"):
        sk.score_variants(tiny_esm(dnabert), dnabert, text, ["G8A"])


def test_a_tag_has_no_number_and_stays_on_every_window():
    tokenizer = sk.ProteinTokenizer.esm2()
    tokenizer.add_tokens(["<HUMAN>"], special_tokens=True)
    model, (piece, place) = sharp(tiny_esm(tokenizer)), window(WILD, 9, 7)
    expected = ratio(model, tokenizer, f"<HUMAN>{piece}", place + 1, "A")
    got = sk.score_variants(model, tokenizer, f"<HUMAN>{WILD}", ["C10A"], max_length=10)
    close(got, [expected])
