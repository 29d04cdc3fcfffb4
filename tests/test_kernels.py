"The compiled path against `plain_rules`, for every scheme, crop and layout."

import os
from collections import Counter

import plain_rules
import pytest
from Bio.Align import substitution_matrices
from Bio.Seq import reverse_complement as reverse
from Bio.Seq import translate
from datasets import Dataset
from helpers import python, sequences
from hypothesis import given, settings
from hypothesis import strategies as st

import seqkit as sk
from seqkit.examples.masking import rate_table

BLOSUM = substitution_matrices.load("BLOSUM62")
PROTEIN = [*"LAGWCXB", "J"]
KINDS = {  # a tokenizer, and the pieces of its rows
    "amplify": (sk.ProteinTokenizer(), PROTEIN),
    "esm2": (sk.ProteinTokenizer.esm2(padding_side="left"), PROTEIN),
    "fm4bio": (sk.FM4BioTokenizer(unk_token="X"), [*PROTEIN, "[HC]"]),  # its letters have a hole
    "codon": (sk.CodonTokenizer(), ["ATG", "GTG", "CTG", "TAA", "AGC", "NNN"]),
}


@st.composite
def settings_and_rows(draw):
    kind = draw(st.sampled_from(list(KINDS)))
    tokenizer, pieces = KINDS[kind]
    chained = kind in ("amplify", "fm4bio")
    count = draw(st.integers(1, 3)) if chained else 1
    chain = st.lists(st.sampled_from(pieces), max_size=45)
    rows = draw(st.lists(st.lists(chain, min_size=count, max_size=count), min_size=1, max_size=5))
    for row in rows:
        row[0].append(pieces[0])
    weight = st.sampled_from([0.0, 0.5, 1.0, 30.0])
    columns = {
        "sequence": ["|".join(map("".join, row)) for row in rows],
        "w": [[draw(weight) for part in row for _ in part] for row in rows],
    }
    mask, random = draw(st.sampled_from([(0.8, 0.1), (0, 1), (0.3, 0.3)]))
    replace = draw(
        st.sampled_from(
            ["uniform", "vocabulary", "frequency", "synonymous" if kind == "codon" else "blosum62"]
        )
    )
    if chained and draw(st.integers(0, 3)) == 0:
        where = {"chain": draw(st.sampled_from(["random", 0, -1, count - 1]))}
    else:
        where = {
            "rate": draw(st.sampled_from([0.15, 0.01, 0.5, "uniform", "betalinear30"])),
            "span": draw(st.sampled_from([None, None, 1, 3.5])),
            "token_weights": draw(
                st.sampled_from([None, None, "rare", {pieces[0]: 0, pieces[1]: 4}])
            ),
            "position_weights": draw(st.sampled_from([None, "w"])),
        }
    crop = draw(st.sampled_from(["random", "start", "center", "windows", *["chains"] * chained]))
    options = {
        "masking": sk.Masking(mask=mask, random=random, replace=replace, **where),
        "crop": crop,
        "overlap": draw(st.integers(0, 5)) if crop == "windows" else 0,
        "keep_ends": draw(st.booleans()),
        "max_length": draw(st.sampled_from([8, 9, 16, 70, 200])),
        "seed": draw(st.integers(0, 2**63 - 1)),
    }
    if kind == "codon":
        options["reverse_complement"] = draw(st.sampled_from([0, 0.5]))
    return tokenizer, Dataset.from_dict(columns), options


def expected_examples(
    corpus, epoch, masking, crop, overlap, keep_ends, max_length, seed, reverse_complement=0
):
    "For each row, the ids and labels of each of its examples."
    tokenizer = corpus.tokenizer
    names = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    maskable = [i for i, name in enumerate(names) if name.isalpha() and i != tokenizer.unk_token_id]
    pool = [i for i in maskable if names[i] not in "XBUZO"]
    counts = Counter(token for row in corpus for token in row["input_ids"])
    head = 0 if isinstance(tokenizer, sk.FM4BioTokenizer) else 1
    separator = {27: 5, 44: 34}.get(len(names))
    named = dict(masking.token_weights or ()) if masking.token_weights != "rare" else None
    for number, row in enumerate(corpus):
        tokens, cells = row["input_ids"], iter(row["w"])
        inner = [0 if token == separator else next(cells) for token in tokens[head:-1]]
        by_position = [0] * head + inner + [0] if masking.position_weights else [1] * len(tokens)
        key, own = plain_rules.fold(0, seed, epoch, 0, number), list(range(len(tokens)))
        if plain_rules.unit(plain_rules.fold(key, 0, plain_rules.STRAND)) < reverse_complement:
            own[1:-1] = own[-2:0:-1]
            turned = [reverse(names[tokens[i]]) if tokens[i] > 4 else names[tokens[i]] for i in own]
            tokens, by_position = (
                tokenizer.convert_tokens_to_ids(turned),
                [by_position[i] for i in own],
            )
        by_token = [
            1 / max(counts[t], 1) if named is None else named.get(names[t], 1) for t in tokens
        ]
        ends = (head, 1) if keep_ends else (0, 0)
        chain_of = [tokens[:i].count(separator) for i in range(len(tokens))]
        total, chain = tokens[:-1].count(separator) + 1, masking.chain
        weighted = masking.position_weights or masking.token_weights
        able = [
            token in maskable and (not weighted or by_token[i] * by_position[i] > 0)
            for i, token in enumerate(tokens)
        ]

        def eligible(
            places, again, able=able, chain_of=chain_of, total=total, chain=chain, key=key
        ):
            wanted = None if chain in (None, "random") else chain % total
            filled = sorted({c for c, a in zip(chain_of, able, strict=True) if a})
            if chain == "random" and again and filled:  # a chain of the whole row
                wanted = filled[plain_rules.fold(key, 0, plain_rules.CHAIN) % len(filled)]
            return any(able[i] and wanted in (None, chain_of[i]) for i in places)

        examples = []
        for window, places in enumerate(
            plain_rules.crops(tokens, key, crop, max_length, overlap, *ends, separator, eligible)
        ):

            def odds(i, token, first=places[0]):
                if masking.replace == "synonymous":
                    same = [
                        c
                        for c in pool
                        if c != token and translate(names[c]) == translate(names[token])
                    ]
                    return dict.fromkeys(same if same and i + first != 1 else [token], 1)
                if masking.replace == "blosum62":
                    return {
                        c: (c != token) * 2 ** (BLOSUM[names[token]][names[c]] / 2) for c in pool
                    }
                if masking.replace == "frequency":
                    return {c: counts[c] for c in pool}
                return dict.fromkeys(pool if masking.replace == "uniform" else range(len(names)), 1)

            weights = [by_token[i] * by_position[i] for i in places] if weighted else None
            chains = [chain_of[i] for i in places] + [total]
            rule = (masking, rate_table(masking.rate).tolist(), maskable, weights, chains, odds)
            cropped = [tokens[i] for i in places]
            masked = plain_rules.mask(
                cropped, plain_rules.fold(key, window), *rule, tokenizer.mask_token_id
            )
            examples.append((masked, [own[i] for i in places]))
        yield examples


@settings(max_examples=400)
@given(settings_and_rows(), st.integers(0, 3))
def test_kernels_agree_with_the_plain_rules(quiet, drawn, epoch):
    tokenizer, table, options = drawn
    corpus = sk.Corpus.build(table, tokenizer)
    rows = enumerate(expected_examples(corpus, epoch, **options))
    expected = sorted((row, example) for row, examples in rows for example in examples)
    budget, pad = 2 * options["max_length"], tokenizer.pad_token_id
    for layout in ({"batch_size": 2}, {"max_tokens": budget}, {"max_tokens": budget, "pack": True}):
        wanted = dict.fromkeys(["return_index", "return_chain_ids", "return_token_index"], True)
        loader, found = sk.MLMLoader(corpus, **wanted, **options, **layout), []
        loader.set_epoch(epoch)
        for batch in loader:
            places = iter(batch["token_index"][batch["token_index"] >= 0].tolist())
            for row, masked in zip(batch["index"].tolist(), sequences(batch, pad), strict=True):
                found.append((row, (masked, [next(places) for _ in masked[0]])))
        assert sorted(found) == expected
    options.pop("reverse_complement", None)
    collated = sk.MLMCollator(tokenizer, corpus=corpus, **options)(table.to_list())
    expected = [masked for row in expected_examples(corpus, 0, **options) for masked, _ in row]
    assert sequences(collated, pad) == expected


def test_random_crop_cuts_the_loaders_window(proteins):
    (batch,) = sk.MLMLoader(
        proteins.select(slice(50)),
        max_length=6,
        batch_size=50,
        masking=sk.Masking(0),
        shuffle=False,
        seed=3,
    )
    cut = [sk.random_crop(proteins[i]["input_ids"], 6, seed=3, row=i) for i in range(50)]
    assert batch["input_ids"].tolist() == cut


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="this is the checked run")
def test_again_with_bounds_checks():
    folder = os.path.dirname(__file__)
    tests = [__file__, f"{folder}/test_tokenizers.py", f"{folder}/test_readers.py"]
    chosen = "plain_rules or bulk_encoder or random_records"
    assert " passed" in python(
        "-m", "pytest", "-q", *tests, "-k", chosen, env={"NUMBA_BOUNDSCHECK": "1"}
    )
