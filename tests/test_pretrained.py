"Against the real ESM-2. These skip when the model hub cannot be reached."

import copy

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from transformers import AutoModelForMaskedLM, AutoTokenizer

import seqkit as sk

NAME = "facebook/esm2_t6_8M_UR50D"


@pytest.fixture(scope="module")
def esm2():
    try:
        return AutoModelForMaskedLM.from_pretrained(NAME).eval()
    except OSError as error:
        pytest.skip(f"{NAME} cannot be downloaded: {str(error).splitlines()[0]}")


def test_the_ids_are_the_published_tokenizers(esm2, proteins):
    texts = list(sk.read_sequences(sk.sample_path("proteins"))["sequence"])
    expected = AutoTokenizer.from_pretrained(NAME)(texts)["input_ids"]
    assert proteins.column("input_ids") == proteins.tokenizer(texts)["input_ids"] == expected
    assert sk.ProteinTokenizer.from_pretrained(NAME)(texts)["input_ids"] == expected


def test_its_loss_on_our_batches_is_far_below_the_unigrams(esm2, proteins):
    options = {"max_length": 256, "batch_size": 32, "masking": sk.Masking(mask=1, random=0)}
    with torch.no_grad():
        assert esm2(**next(iter(sk.MLMLoader(proteins, **options)))).loss < 2.6


@pytest.mark.parametrize("enabled", [False, True])
def test_packing_is_exact(enabled, esm2, proteins):
    model = sk.enable_packing(copy.deepcopy(esm2)) if enabled else esm2
    short = proteins.select(proteins.lengths < 100)
    batch = next(iter(sk.MLMLoader(short, max_length=1024, batch_size=1, pack=True)))
    assert sk.check_packing(model, batch) < 1e-4


def test_pseudo_perplexity_matches_a_naive_loop(esm2, proteins):
    corpus = proteins.select((proteins.lengths > 20) & (proteins.lengths < 40)).select(slice(3))
    expected = []
    for row in corpus:
        ids, losses = torch.tensor([row["input_ids"]]), []
        for i in range(1, ids.shape[1] - 1):
            with torch.no_grad():
                logits = esm2(ids.index_fill(1, torch.tensor(i), 32)).logits
            losses.append(-logits[0, i].log_softmax(0)[ids[0, i]].item())
        expected.append(np.exp(np.mean(losses)))
    assert np.allclose(sk.pseudo_perplexity(esm2, corpus).per_sequence, expected, rtol=1e-4)


def test_real_proteins_score_better_than_shuffled_ones(esm2):
    texts = [
        t for t in sk.read_sequences(sk.sample_path("proteins"))["sequence"] if 80 < len(t) < 120
    ][:12]
    shuffled = ["".join(np.random.default_rng(0).permutation(list(text))) for text in texts]
    real, fake = (
        sk.pseudo_perplexity(
            esm2, sk.Corpus.from_sequences(rows, sk.ProteinTokenizer.esm2()), every=7
        )
        for rows in (texts, shuffled)
    )
    assert real.overall < 0.9 * fake.overall and (real.per_sequence < fake.per_sequence).sum() >= 10


def test_the_tem1_scan_has_the_published_spearman(esm2):
    "ProteinGym gives 0.399 for ESM-2 8M."
    (wild_type,) = sk.read_sequences(sk.sample_path("tem1"))["sequence"]
    scan = np.loadtxt(sk.sample_path("tem1_scan"), str, delimiter=",", skiprows=1)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    scores = sk.score_variants(esm2, tokenizer, wild_type, scan[:, 0])
    assert round(spearmanr(scores, scan[:, 1].astype(float)).statistic, 3) == 0.399


def test_embeddings_match_lone_passes(esm2, proteins):
    corpus = proteins.select(proteins.lengths < 100).select(slice(8))
    with torch.no_grad():
        alone = [esm2.esm(torch.tensor([row["input_ids"]]))[0][0] for row in corpus]
    assert np.abs(sk.embed(esm2, corpus, pool=None) - torch.cat(alone).numpy()).max() < 1e-4
