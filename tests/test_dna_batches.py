"Strands, tags and overlapping k-mers in batches. No target can be spelled from what is shown."

import numpy as np
import pytest
import torch
from Bio.Seq import reverse_complement
from datasets import Dataset
from helpers import sequences
from scipy import stats
from transformers import DataCollatorForLanguageModeling

import seqkit as sk

dnabert = sk.NucleotideTokenizer.dnabert()
random = np.random.default_rng(0)
TEXTS = ["".join(random.choice([*"ACGT"], 300)) for _ in range(2000)]


@pytest.fixture(scope="module")
def kmers():
    weights = [[0.0] * 50 + [1.0] * 145 + [3.0] * 100] * len(TEXTS)
    return sk.Corpus.build(Dataset.from_dict({"sequence": TEXTS, "w": weights}), dnabert)


def one_batch(corpus, masking, **options):
    options |= {"batch_size": len(corpus), "shuffle": False, "masking": masking}
    return next(iter(sk.MLMLoader(corpus, **options)))


def spelled_out(targets, k):
    "How many targets have all their bases in tokens that are no targets."
    count = 0
    for row in targets.tolist():
        seen = {base for i, hidden in enumerate(row) if not hidden for base in range(i, i + k)}
        count += sum(hidden and seen >= {*range(i, i + k)} for i, hidden in enumerate(row))
    return count


@pytest.mark.parametrize(
    ("rate", "span"), [(0.15, None), (0.5, None), (0.15, 4), (0.6, 10), ("uniform", None)]
)
def test_kmers_keep_the_rate_at_every_position_and_never_leak(kmers, rate, span):
    batch = one_batch(kmers, sk.Masking(rate, span=span, mask=1, random=0), return_rate=True)
    targets, wanted = (batch["labels"][:, 1:-1] != -100).double(), batch["mask_rate"].double()
    assert stats.ttest_1samp(targets.mean(1) - wanted, 0).pvalue > 1e-4
    assert (targets.mean(0) - wanted.mean()).abs().max() < 0.045 and targets.any(1).all()
    assert spelled_out(targets[:300], 6) == 0 == sk.mask_stats([batch], dnabert).leak


def test_weights_and_protected_tokens_do_not_leak(kmers):
    batch = one_batch(kmers, sk.Masking(position_weights="w"))
    targets = (batch["labels"][:, 1:-1] != -100).double()
    assert not targets[:, :50].any() and spelled_out(targets[:300], 6) == 0
    assert targets[:, 210:].mean() / targets[:, 60:180].mean() == pytest.approx(3, 0.1)
    assert targets.mean() == pytest.approx(0.15, 0.04)


def test_a_run_has_one_fate(kmers):
    batch = one_batch(kmers, sk.Masking())
    ids, labels = batch["input_ids"], batch["labels"]
    fate = (labels != -100) * torch.where(ids == 4, 1, torch.where(ids == labels, 3, 2))
    before, after = fate[:, :-1], fate[:, 1:]
    differing = (before > 0) & (after > 0) & (before != after)
    assert differing.sum() < 15 and not (differing & (before * after != 6)).any()  # lucky draws
    starts = after[(before == 0) & (after > 0)].bincount()[1:]
    assert stats.chisquare(starts, np.array([0.8, 0.1, 0.1]) * int(starts.sum())).pvalue > 1e-4


@pytest.mark.parametrize("k", [3, 6])
def test_short_rows_and_n_get_a_target_and_no_leak(quiet, k):
    tokenizer = sk.NucleotideTokenizer.dnabert(k)
    texts = [text[:8] for text in TEXTS[:200]] + [f"{t[:7]}NN{t[7:14]}N" for t in TEXTS[:200]]
    corpus = sk.Corpus.from_sequences(texts, tokenizer)
    found = sk.mask_stats(sk.MLMLoader(corpus, masking=sk.Masking(0.01)))
    assert found.leak == 0 and not found.problems


def test_the_audit_names_the_leak_in_naive_masks(kmers, proteins, genes):
    torch.manual_seed(0)
    rows = [{"input_ids": ids} for ids in kmers.column("input_ids")[:200]]
    naive = DataCollatorForLanguageModeling(dnabert, mask_replace_prob=1, random_replace_prob=0)(
        rows
    )
    found, targets = sk.mask_stats([naive], dnabert), naive["labels"][:, 1:-1] != -100
    assert found.leak == spelled_out(targets, 6) / int(targets.sum()) > 0.98
    assert "a leak" in found.problems[0]
    assert sk.mask_stats([sk.MLMCollator(dnabert)(rows)], dnabert).leak == 0
    assert [sk.mask_stats(sk.MLMLoader(c)).leak for c in (proteins, genes)] == [None, None]


@pytest.mark.parametrize(
    "tokenizer", [sk.NucleotideTokenizer(), sk.NucleotideTokenizer(3), dnabert], ids=["1", "3", "6"]
)
def test_a_turned_row_is_its_reverse_complement(quiet, tokenizer):
    texts = [text[:30] + "NNN" + text[30:60] for text in TEXTS[:400]]
    corpus = sk.Corpus.from_sequences(texts, tokenizer)
    loader = sk.MLMLoader(
        corpus, batch_size=400, shuffle=False, masking=sk.Masking(0), reverse_complement=0.5
    )
    other = tokenizer([reverse_complement(text) for text in texts])["input_ids"]
    turned = []
    for _ in range(2):
        rows = [ids for ids, _ in sequences(*loader, tokenizer.pad_token_id)]
        turned.append([a == b for a, b in zip(rows, other, strict=True)])
        assert turned[-1] == [a != b for a, b in zip(rows, corpus.column("input_ids"), strict=True)]
    assert 0.42 < np.mean(turned) < 0.58 and 0.4 < np.equal(*turned).mean() < 0.6


def test_what_has_no_other_strand_is_refused(proteins, kmers):
    with pytest.raises(ValueError, match="DNA or RNA"):
        sk.MLMLoader(proteins, reverse_complement=0.5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        sk.MLMLoader(kmers, reverse_complement=2)


@pytest.mark.parametrize("crop", ["random", "center", "windows"])
@pytest.mark.parametrize("keep_ends", [False, True])
@pytest.mark.parametrize("make", [sk.NucleotideTokenizer, sk.CodonTokenizer, sk.FM4BioTokenizer])
def test_a_tag_stays_on_every_crop_and_is_never_masked(quiet, make, keep_ends, crop):
    table = Dataset.from_dict({"sequence": TEXTS[:40], "species": ["maize", "rice"] * 20})
    corpus = sk.Corpus.build(table, make(), prefix="species")
    tokenizer, lead = corpus.tokenizer, 1 if make is sk.FM4BioTokenizer else 2
    masking = sk.Masking(1, mask=0, random=1, replace="vocabulary")
    options = {"max_length": 20, "crop": crop, "keep_ends": keep_ends, "masking": masking}
    starts = {tuple(ids[:lead]) for ids in corpus.column("input_ids")}
    turned = 0 if lead == 1 else 0.5
    batches = [*sk.MLMLoader(corpus, pack=True, reverse_complement=turned, **options)]
    batches.append(sk.MLMCollator(tokenizer, corpus=corpus, **options)(list(corpus)))
    for ids, labels in (row for b in batches for row in sequences(b, tokenizer.pad_token_id)):
        assert tuple(ids[:lead]) in starts and labels[:lead] == [-100] * lead and len(ids) <= 20
        assert len(starts) == 2 and not {start[-1] for start in starts} & set(ids[lead:])


def test_overlapping_and_side_by_side_kmers_do_not_mix():
    tokenizers = [sk.NucleotideTokenizer(3, overlap=overlap) for overlap in (False, True)]
    corpora = [sk.Corpus.from_sequences(TEXTS[:2], tokenizer) for tokenizer in tokenizers]
    with pytest.raises(ValueError, match=r"overlap|another vocabulary"):
        sk.Mixture(corpora, [1, 1])
