"Each scheme against its stated distribution. Planted biases show that the tests can fail."

import numpy as np
import pytest
from Bio.Align import substitution_matrices
from Bio.Data.CodonTable import unambiguous_dna_by_id
from datasets import Dataset
from scipy import stats

import seqkit as sk

ALPHA = 1e-4
ROWS, LENGTH = 4000, 250
RESIDUES = "LAGVSERTIDPKQNFYMHWC"
amplify = sk.ProteinTokenizer()


def batch_of(corpus, masking=None, epoch=0, **options):
    loader = sk.MLMLoader(
        corpus, batch_size=len(corpus), shuffle=False, masking=masking or sk.Masking(), **options
    )
    loader.set_epoch(epoch)
    return {name: value.numpy() for name, value in next(iter(loader)).items()}


def targets(corpus, masking=None, **options):
    return batch_of(corpus, masking, **options)["labels"][:, 1:-1] != -100


@pytest.fixture(scope="module")
def flat():
    return sk.Corpus.from_sequences([(RESIDUES * 13)[:LENGTH]] * ROWS, amplify)


def has_rate(flags, rate):
    return stats.binomtest(int(flags.sum()), flags.size, rate).pvalue > ALPHA


def have_rates(hits, totals, rates):
    "Whether independent binomial counts fit their rates."
    z = (hits - totals * rates) / np.sqrt(totals * rates * (1 - rates))
    return ALPHA < stats.chi2.sf((z**2).sum(), z.size) < 1 - ALPHA


def independent(a, b):
    table = np.bincount(2 * a.ravel() + b.ravel(), minlength=4).reshape(2, 2)
    return stats.chi2_contingency(table).pvalue > ALPHA


def fits(counts, odds):
    counts, odds = np.asarray(counts), np.asarray(odds, float)
    if counts[odds == 0].any():
        return False
    return (
        stats.chisquare(counts[odds > 0], counts.sum() * odds[odds > 0] / odds.sum()).pvalue > ALPHA
    )


def test_the_rate_overall_by_position_and_by_row(flat):
    flags = targets(flat)
    assert has_rate(flags, 0.15) and not has_rate(targets(flat, sk.Masking(0.153)), 0.15)
    assert have_rates(flags.sum(0), ROWS, 0.15) and have_rates(flags.sum(1), LENGTH, 0.15)
    flags[::2, -1] = False
    assert not have_rates(flags.sum(0), ROWS, 0.15)


@pytest.mark.parametrize("between", ["neighbours", "lag 16", "rows", "epochs", "seeds", "swapped"])
def test_independence(flat, between):
    flags = targets(flat, seed=1, epoch=2)
    a, b = {
        "neighbours": lambda: (flags[:, :-1], flags[:, 1:]),
        "lag 16": lambda: (flags[:, :-16], flags[:, 16:]),
        "rows": lambda: (flags[:-1], flags[1:]),
        "epochs": lambda: (flags, targets(flat, seed=1, epoch=3)),
        "seeds": lambda: (flags, targets(flat, seed=2, epoch=2)),
        "swapped": lambda: (flags, targets(flat, seed=2, epoch=1)),
    }[between]()
    assert independent(a, b)
    assert not independent(a, np.where(np.random.default_rng(0).random(a.shape) < 0.01, a, b))


@pytest.mark.parametrize(("mask", "random"), [(0.8, 0.1), (0.5, 0.4)])
def test_the_fates_of_targets(flat, mask, random):
    batch = batch_of(flat, sk.Masking(mask=mask, random=random))
    shown, true = (batch[name][batch["labels"] != -100] for name in ("input_ids", "labels"))
    counts = [(shown == 2).sum(), ((shown != 2) & (shown != true)).sum(), (shown == true).sum()]
    assert fits(counts, [mask, 0.95 * random, 1 - mask - 0.95 * random])
    assert not fits(counts, [mask, random, 1 - mask - random])


def test_a_short_row_always_gets_a_target_evenly():
    flags = targets(sk.Corpus.from_sequences(["MXKV"] * ROWS, amplify), sk.Masking(0.001))
    assert flags.any(1).all() and fits(flags.sum(0), [1, 0, 1, 1])


@pytest.mark.parametrize(
    ("rate", "cdf"),
    [
        ("uniform", lambda x: x),
        ("cosine", lambda x: 2 / np.pi * np.arcsin(x)),
        ("betalinear30", lambda x: 0.8 * stats.beta.cdf(x, 3, 9) + 0.2 * x),
        (np.sqrt, np.square),
    ],
)
def test_drawn_rates(flat, rate, cdf):
    batch = batch_of(flat, sk.Masking(rate), return_rate=True)
    drawn, hits = batch["mask_rate"].astype(float), (batch["labels"] != -100).sum(1)
    assert stats.kstest(drawn, cdf).pvalue > ALPHA > stats.kstest(0.9 * drawn, cdf).pvalue
    middle = (drawn > 0.05) & (drawn < 0.95)
    assert have_rates(hits[middle], LENGTH, drawn[middle])


def keeps_rate(flags, rate):
    "For rows whose tokens are not independent."
    return stats.ttest_1samp(flags.mean(1), rate).pvalue > ALPHA


@pytest.mark.parametrize(("rate", "span"), [(0.15, 3), (0.5, 1.5), (0.4, 12)])
def test_spans(flat, rate, span):
    flags = targets(flat, sk.Masking(rate, span=span))
    goes_on = flags[:, 1:][flags[:, :-1]]  # a constant chance makes the lengths geometric
    assert has_rate(goes_on, 1 - 1 / span) and not has_rate(goes_on, 1 - 1 / (1.05 * span))
    assert has_rate(flags[:, 2:][flags[:, :-2] & flags[:, 1:-1]], 1 - 1 / span)
    assert keeps_rate(flags, rate) and has_rate(flags[:, 0], rate) and has_rate(flags[:, -1], rate)


def test_spans_keep_a_drawn_rate_that_is_too_high_for_them(flat):
    assert keeps_rate(targets(flat, sk.Masking(lambda u: 0.9, span=2)), 0.9)


def test_spans_stop_at_chain_breaks_and_end_on_tiny_rows():
    flags = targets(
        sk.Corpus.from_sequences(["L" * 99 + "|" + "W" * 99] * ROWS, amplify),
        sk.Masking(0.5, span=5),
    )
    assert not flags[:, 99].any() and independent(flags[:, 98], flags[:, 100])
    assert not independent(flags[:, 96], flags[:, 98])
    assert (
        targets(sk.Corpus.from_sequences(["MK"] * 99, amplify), sk.Masking(0.6, span=9))
        .any(1)
        .all()
    )


def test_token_weights(flat):
    flags = targets(flat, sk.Masking(token_weights={"L": 0, "A": 3, "G": 100}))
    weights = np.array([{"L": 0, "A": 3, "G": 0}.get(r, 1) for r in (RESIDUES * 13)[:LENGTH]])
    chances = weights * (0.15 * LENGTH - 13) / weights.sum()  # the 13 Gs are always targets
    assert flags[:, 2::20].all() and not flags[:, ::20].any() and keeps_rate(flags, 0.15)
    assert have_rates(flags.sum(0)[weights > 0], ROWS, chances[weights > 0])


def test_rare_tokens_get_equally_many_targets():
    corpus = sk.Corpus.from_sequences(
        ["ATG" * 200 + "GCC" * 40 + "TGG" * 20] * 500, sk.CodonTokenizer()
    )
    labels = batch_of(corpus, sk.Masking(0.1, token_weights="rare"))["labels"]
    assert fits(np.unique(labels[labels >= 0], return_counts=True)[1], [1, 1, 1])


@pytest.mark.parametrize("span", [None, 3])
def test_position_weights_follow_the_crop(span):
    table = Dataset.from_dict({"sequence": ["LAW" * 200] * ROWS, "w": ["013" * 200] * ROWS})
    masking = sk.Masking(position_weights="w", span=span)
    labels = batch_of(sk.Corpus.build(table, amplify), masking, max_length=152, keep_ends=True)[
        "labels"
    ]
    for token, chance in [(7, 0.15 * 3 / 4), (24, 0.15 * 9 / 4)]:
        assert has_rate(np.arange(50) < (labels == token).sum(1, keepdims=True), chance)
    assert not (labels == 6).any()


def test_whole_chains():
    corpus = sk.Corpus.from_sequences(["LLL|MM||W"] * ROWS, sk.FM4BioTokenizer())
    batch = batch_of(corpus, sk.Masking(chain="random"), return_chain_ids=True)
    flags = batch["labels"] != -100
    chain = np.where(flags, batch["chain_ids"], -1).max(1)
    assert (
        fits(np.bincount(chain), [1, 1, 0, 1])
        and (flags.sum(1) == np.array([3, 2, 0, 1])[chain]).all()
    )
    with pytest.raises(ValueError, match="fewer chains"):
        batch_of(corpus, sk.Masking(chain=4))


def swaps(corpus, replace, **options):
    batch = batch_of(corpus, sk.Masking(1, mask=0, random=1, replace=replace, **options))
    chosen = batch["labels"] != -100
    table = np.zeros((len(corpus.tokenizer),) * 2, int)
    np.add.at(table, (batch["labels"][chosen], batch["input_ids"][chosen]), 1)
    return table


def test_unconditional_replacements(proteins):
    view = proteins.select(slice(1000))
    standard = np.isin(np.arange(33), range(4, 24))
    counts = np.bincount(np.concatenate(view.column("input_ids")), minlength=33)
    odds = {"uniform": standard, "vocabulary": np.ones(33), "frequency": counts * standard}
    for rule in odds:
        drawn = swaps(view, rule).sum(0)
        assert [fits(drawn, other) for other in odds.values()] == [rule == name for name in odds]


def test_blosum62_replacements(flat):
    scores, table = substitution_matrices.load("BLOSUM62"), swaps(flat, "blosum62")
    for i, a in enumerate(RESIDUES, 6):
        odds = np.array([(a != b) * 2 ** (scores[a][b] / 2) for b in RESIDUES])
        assert table[i].sum() == table[i, 6:26].sum() and fits(table[i, 6:26], odds)
        assert not fits(table[i, 6:26], odds**1.1)


@pytest.mark.parametrize("code", unambiguous_dna_by_id)
def test_synonymous_replacements(code):
    tokenizer, table = sk.CodonTokenizer("rna"), unambiguous_dna_by_id[code]
    codons = sk.CodonTokenizer().codons
    meanings = [(table.forward_table.get(codon), codon in table.stop_codons) for codon in codons]
    counts = swaps(
        sk.Corpus.from_sequences(["NNN" + "".join(codons)] * 500, tokenizer),
        "synonymous",
        genetic_code=code,
    )
    assert counts.sum() == counts[5:, 5:].sum() == 64 * 500
    for i, row in enumerate(counts[5:, 5:]):
        others = [j != i and meanings[j] == meanings[i] for j in range(64)]
        assert (
            fits(row, others)
            if sum(others) > 1
            else row[others.index(True) if any(others) else i] == 500
        )


def test_a_genes_start_codon_is_never_swapped(genes):
    batch = batch_of(
        genes, sk.Masking(1, mask=0, random=1, replace="synonymous", genetic_code=11), crop="start"
    )
    assert (batch["input_ids"][:, 1] == batch["labels"][:, 1]).all()
    assert (batch["input_ids"][:, 2] != batch["labels"][:, 2]).mean() > 0.9
