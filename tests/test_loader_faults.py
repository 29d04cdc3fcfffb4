"Ways in which a loader or collator could go wrong without a word."

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from datasets import Dataset
from helpers import plain, python, sequences
from torch.utils.data import DataLoader, IterableDataset

import seqkit as sk
from seqkit.batches import loader as loader_module
from seqkit.batches.state import Settings

amplify = sk.ProteinTokenizer()


def corpus_of(tokenizer=amplify, **columns):
    return sk.Corpus.build(Dataset.from_dict(columns), tokenizer)


def test_a_state_outlives_a_new_setting(proteins, monkeypatch):
    loader = sk.MLMLoader(proteins)
    next(iter(loader))
    state = loader.state_dict()

    @dataclass(frozen=True)
    class LaterMasking(sk.Masking):
        jitter: float = 0.0

    @dataclass(frozen=True)
    class LaterSettings(Settings):
        strand: str = "+"

    monkeypatch.setattr(loader_module, "Settings", LaterSettings)
    later = sk.MLMLoader(proteins, masking=LaterMasking())
    later.load_state_dict(state)
    added = later.state_dict()["settings"].keys() - state["settings"].keys()
    assert later.state_dict()["example"] == 32 and added == {"masking.jitter", "strand"}
    with pytest.raises(ValueError, match=r"masking.jitter was 0.0 and is now 0.5"):
        sk.MLMLoader(proteins, masking=LaterMasking(jitter=0.5)).load_state_dict(state)


@pytest.mark.parametrize("step", [2, -1, -3])
def test_a_strided_view_has_the_state_of_its_rows(proteins, step):
    views = proteins.select(slice(None, None, step)), proteins.select(list(range(4000))[::step])
    assert sk.MLMLoader(views[0]).state_dict() == sk.MLMLoader(views[1]).state_dict()


@pytest.mark.parametrize("pack", [False, True])
def test_an_epoch_that_cannot_be_dealt_is_refused_before_its_first_batch(pack):
    corpus = sk.Corpus.from_sequences(["MKV"], amplify).select(np.zeros(300_001, int))
    options = {"max_length": 5, "max_tokens": 5, "pack": pack, "rank": 3, "world_size": 8}
    with pytest.raises(ValueError, match=r"300,001 rows.*single row.*raise max_tokens"):
        next(iter(sk.MLMLoader(corpus, **options)))
    assert next(iter(sk.MLMLoader(corpus.select(slice(300_000)), **options)))
    assert next(iter(sk.MLMLoader(corpus, **options | {"max_tokens": 10})))


@pytest.mark.parametrize(
    ("text", "masking", "token"),
    [
        ("X" * 200 + "W" + "X" * 200, sk.Masking(), "W"),
        ("A" * 200 + "W" + "A" * 200, sk.Masking(token_weights={"A": 0}), "W"),
        ("A" * 200 + "W" + "A" * 200, sk.Masking(position_weights="w"), "W"),
        ("A" * 200 + "|W|" + "A" * 198, sk.Masking(chain=1), "W"),
    ],
    ids=["unknown", "token weights", "position weights", "chain"],
)
@pytest.mark.parametrize("keep_ends", [False, True])
def test_a_crop_with_nothing_to_mask_is_drawn_again(quiet, text, masking, token, keep_ends):
    corpus = corpus_of(sequence=[text] * 60, w=[[int(c == token) for c in text]] * 60)
    options = {"max_length": 8, "masking": masking, "keep_ends": keep_ends}
    rows = [row for b in sk.MLMLoader(corpus, batch_size=1, **options) for row in sequences(b, 0)]
    rows += sequences(sk.MLMCollator(amplify, seed=0, **options)(list(corpus)), 0)
    places = {labels.index(amplify.convert_tokens_to_ids(token)) for _, labels in rows}
    assert places == set(range(keep_ends, 8 - keep_ends))


@pytest.mark.parametrize("tags", ["", "<LEPTO>", "<LEPTO><COLD>"])
def test_a_start_codon_stays_behind_tags(tags):
    tokenizer = sk.CodonTokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<LEPTO>", "<COLD>"]})
    corpus = sk.Corpus.from_sequences([f"{tags}GTGGCCAAATAA"] * 9, tokenizer)
    masking = sk.Masking(1, mask=0, random=1, replace="synonymous", genetic_code=11)
    (batch,) = sk.MLMLoader(corpus, masking=masking)
    same = (batch["input_ids"] == batch["labels"])[:, -5:-1]
    assert same.tolist() == [[True, False, False, False]] * 9


def test_an_option_cannot_be_assigned_afterwards(proteins):
    loader, collator = sk.MLMLoader(proteins), sk.MLMCollator(amplify)
    for owner, name in [
        (loader, "masking"),
        (loader, "batch_size"),
        (loader, "corpus"),
        (collator, "masking"),
        (collator, "tokenizer"),
    ]:
        with pytest.raises(AttributeError, match=f"make a new .* with {name}="):
            setattr(owner, name, sk.Masking(0.1))

    class Mine(sk.MLMLoader):
        def __init__(self):
            super().__init__(proteins)
            self.rank = "mine"

    loader.note, loader.corpus = "kept", proteins
    assert (Mine().rank, loader.note) == ("mine", "kept")


def test_a_rate_function_does_not_stop_a_pickle(proteins):
    masking = sk.Masking(lambda u: u)
    loader = sk.MLMLoader(proteins.select(slice(9)), masking=masking)
    assert plain(list(pickle.loads(pickle.dumps(loader)))) == plain(list(loader))
    assert pickle.loads(pickle.dumps(sk.MLMCollator(amplify, masking=masking)))(["MKV"])


class Wrapped(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def test_workers_are_refused_where_they_would_repeat_batches(proteins):
    loader = sk.MLMLoader(proteins.select(slice(40)))
    for dataset, workers in [(Wrapped(loader), 2), (Wrapped(loader), 1), (loader, 0)]:
        with pytest.raises(ValueError, match="no workers"):
            list(DataLoader(dataset, None, num_workers=workers))
    loader.set_epoch(3)
    assert plain(list(DataLoader(Wrapped(loader), None, num_workers=1))) == plain(list(loader))


def test_extreme_weights_are_scaled():
    def targets(weights=(1, 1, 1), **options):
        corpus = corpus_of(sequence=["AGW" * 20] * 50, w=[list(weights) * 20] * 50)
        (batch,) = sk.MLMLoader(corpus, batch_size=50, masking=sk.Masking(0.3, **options))
        labels = batch["labels"][batch["labels"] != -100]
        assert 0.27 < len(labels) / 3000 < 0.33
        return "".join(sorted(set(amplify.convert_ids_to_tokens(labels))))

    assert targets(token_weights={"A": 1e308}) == "A"
    assert targets(token_weights={"A": 1e-320}) == "GW"
    assert targets(token_weights={"A": 1e-320, "G": 0, "W": 0}) == "A"
    assert targets([3e38, 1e300, 0], position_weights="w", token_weights={"G": 1e308}) == "G"
    assert targets([1e-320, 0, 1e-320], position_weights="w") == "AW"


def test_narrow_numpy_numbers_mean_what_they_say(proteins):
    def first(whole, real):
        masking = sk.Masking(real(0.25), mask=real(0.5), random=real(0.25), span=real(2))
        options = {"max_length": whole(1024), "batch_size": whole(100), "seed": whole(3)}
        loader = sk.MLMLoader(proteins, masking=masking, pack=True, **options)
        return plain(next(iter(loader))), loader.state_dict()

    assert first(np.int16, np.float16) == first(int, float)


@pytest.mark.parametrize("layout", [{"batch_size": 9}, {"max_tokens": 4096}, {"pack": True}])
def test_pad_to_multiple_of_changes_only_the_padding(proteins, layout):
    options = {"max_length": 1000, **layout}
    usual = list(sk.MLMLoader(proteins, **options))
    rounded = list(sk.MLMLoader(proteins, pad_to_multiple_of=64, **options))
    found, expected = (sorted(s for b in run for s in sequences(b, 1)) for run in (rounded, usual))
    shapes = {batch["input_ids"].shape for batch in rounded}
    assert found == expected and all(width % 64 == 0 for _, width in shapes) and len(shapes) < 40
    assert max(rows * width for rows, width in shapes) <= layout.get("max_tokens", 2**20)


def test_a_half_used_iterator_and_an_emptied_kernel_cache_pass_in_silence(tmp_path):
    half_used = """import sys, seqkit as sk
sys.stderr = sys.stdout
corpus = sk.Corpus.from_sequences(["MKV"] * 99, sk.ProteinTokenizer())
sk.held = [iter(sk.MLMLoader(corpus, prefetch=n)) for n in (0, 2)]
print(len([next(batches) for batches in sk.held]))"""
    assert python("-c", half_used) == "2\n"
    code, env = "from seqkit.core.rng import below; print(below(7, 4))", {}
    env["NUMBA_CACHE_DIR"] = str(tmp_path)
    for pattern in ("*.nbc", "*.nbi"):
        assert python("-c", code, env=env) == "3\n"
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
    assert python("-c", code, env=env) == "3\n" and file.stat().st_size
