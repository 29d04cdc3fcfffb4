"Layouts, ranks and resuming, together."

import json
import pickle
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import plain, sequences
from torch.utils.data import DataLoader

import seqkit as sk

LAYOUTS = {
    "fixed": {"batch_size": 7},
    "budget": {"max_tokens": 1500},
    "packed": {"max_tokens": 1024, "pack": True},
    "fixed shapes": {"batch_size": 3, "pack": True, "fixed_shapes": True},
}
VARIANTS = {
    "rows": {},
    "clusters": {"sample": "clusters"},
    "windows": {"crop": "windows", "overlap": 9},
    "mixture": {"sample": "clusters", "masking": sk.Masking(sk.Schedule({0: 0.5, 2: 0.1}))},
    "strands": {"crop": "windows", "reverse_complement": 0.5, "return_token_index": True},
}


@pytest.fixture(
    params=[(layout, variant) for layout in LAYOUTS for variant in VARIANTS], ids=" ".join
)
def make(request, proteins, genes, monkeypatch):
    "Makes loaders over several small pools."
    monkeypatch.setattr("seqkit.batches.planner._POOL_ROWS", 8)
    corpus = proteins.select(slice(331)).with_clusters(np.arange(331) % 150)
    if request.param[1] == "mixture":
        parts = [corpus, proteins.select([400, 401, 402]), proteins.select(slice(500, 900, 2))]
        corpus = sk.Mixture(parts, [3, 1, 2], rows=300)
    elif request.param[1] == "strands":
        corpus = genes.select(slice(200))
    options = (
        {"max_length": 300, "return_index": True}
        | LAYOUTS[request.param[0]]
        | VARIANTS[request.param[1]]
    )
    return lambda rank=0, ranks=1, **more: sk.MLMLoader(
        corpus, rank=rank, world_size=ranks, **options | more
    )


def examples(batches):
    "Each sequence's row, with its source counted in thousands, and its ids and labels."
    found = []
    for batch in batches:
        rows = batch["index"] + 1000 * batch.get("source", 0)
        found += zip(
            rows.tolist(), sequences(batch, 3 if "token_index" in batch else 1), strict=True
        )
    return sorted(found)


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_ranks_take_equal_steps_over_the_same_examples(make, ranks):
    loaders = [make(rank, ranks) for rank in range(ranks)]
    lengths = {len(loader) for loader in loaders}
    shares = [list(loader) for loader in loaders]
    assert {len(share) for share in shares} == lengths and len(lengths) == 1
    assert all(len(batch["index"]) for share in shares for batch in share)
    assert examples(batch for share in shares for batch in share) == examples(make())


def test_an_epoch_holds_each_row_or_cluster_once(make):
    loader = make()
    rows, settings = [row for row, _ in examples(loader)], loader.state_dict()["settings"]
    if "mixture" in settings:
        clusters = [row % 150 for row in rows if row < 1000]
        repeats = np.unique([row for row in rows if 1000 <= row < 2000], return_counts=True)[1]
        last = [row for row in rows if row >= 2000]
        assert len(rows) == 300 and np.ptp(np.bincount(clusters, minlength=150)) <= 1
        assert (
            len(repeats) == 3 and np.ptp(repeats) <= 1 < repeats[0] and len(set(last)) == len(last)
        )
    elif settings["sample"] == "clusters":
        assert sorted(row % 150 for row in rows) == list(range(150))
    elif settings["crop"] == "windows":
        lengths, overlap = loader.corpus.lengths, settings["overlap"]
        assert np.array_equal(
            np.bincount(rows), -(-(lengths - overlap) // (300 - overlap)).clip(max=-1)
        )
    else:
        assert rows == list(range(331))


@pytest.mark.parametrize("prefetch", [0, 3])
def test_resuming_at_every_step(make, prefetch):
    loader, other = make(1, 3, prefetch=prefetch), make(2, 3)
    batches, states = [], []
    for batch, _ in zip(loader, other, strict=True):
        batches.append(plain(batch))
        states.append(json.dumps(loader.state_dict()))
        assert loader.state_dict() == other.state_dict() and len(states[-1]) < 1000
    assert batches == plain(list(make(1, 3)))
    for step, state in enumerate(states, 1):
        resumed = make(1, 3)
        resumed.load_state_dict(json.loads(state))
        resumed.set_epoch(resumed.epoch)
        assert plain(list(resumed)) == (batches[step:] or plain(list(loader)))


def test_resuming_on_other_numbers_of_ranks(make):
    seen, state = [], make().state_dict()
    for ranks, steps in [(2, 3), (5, 2), (1, 1), (3, None)]:
        loaders = [make(rank, ranks) for rank in range(ranks)]
        for loader in loaders:
            loader.load_state_dict(state)
        shares = [list(islice(loader, steps)) for loader in loaders]
        assert len({*map(len, shares)}) == 1
        seen, state = seen + [b for share in shares for b in share], loaders[-1].state_dict()
    assert examples(seen) == examples(make()) and state["epoch"] == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"max_length": 512}, "max_length"),
        ({"batch_size": 8}, "batch_size"),
        ({"masking": sk.Masking(span=3)}, "masking.span"),
        ({"masking": sk.Masking(lambda u: u)}, "masking.rate"),
        ({"corpus": slice(1, None)}, "corpus"),
    ],
)
def test_a_foreign_state_is_refused(proteins, change, named):
    change = dict(change)
    corpus = proteins.select(change.pop("corpus")) if "corpus" in change else proteins
    with pytest.raises(ValueError, match=named):
        sk.MLMLoader(corpus, **change).load_state_dict(sk.MLMLoader(proteins).state_dict())


def test_a_damaged_state_is_refused(proteins):
    loader = sk.MLMLoader(proteins)
    for change in ({"pool": 1}, {"example": 4000}, {"epoch": -1}, {"version": 2}):
        with pytest.raises(ValueError):
            loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(("pack", "least"), [(False, 0.95), (True, 0.99)])
def test_little_padding_and_new_batch_mates(proteins, pack, least):
    loader = sk.MLMLoader(proteins, max_tokens=8192, pack=pack, return_index=True)
    first, second = list(loader), list(loader)
    sizes = [batch["input_ids"].numel() for batch in first]
    assert max(sizes) <= 8192 and sum((b["input_ids"] != 1).sum() for b in first) > least * sum(
        sizes
    )
    groups = [{frozenset(batch["index"].tolist()) for batch in epoch} for epoch in (first, second)]
    assert len(groups[0] & groups[1]) < 0.02 * len(first)
    means = [proteins.lengths[batch["index"]].clip(max=1024).mean() for batch in first]
    assert abs(np.corrcoef(means, range(len(means)))[0, 1]) < 0.25


@pytest.mark.parametrize("fixed", [False, True])
def test_packed_fields_describe_the_batch(proteins, fixed):
    batches = list(sk.MLMLoader(proteins, max_tokens=4096, pack=True, fixed_shapes=fixed))
    for batch in batches:
        bounds, lengths = batch["cu_seq_lens_q"], batch["cu_seq_lens_q"].diff().tolist()
        assert "attention_mask" not in batch and bounds.dtype == torch.int32 and bounds[0] == 0
        assert torch.equal(
            batch["position_ids"].flatten(), torch.cat([*map(torch.arange, lengths)])
        )
        assert torch.equal(bounds, batch["cu_seq_lens_k"]) and batch["input_ids"].shape[1] == 1024
        assert batch["max_length_q"] == batch["max_length_k"] == (1024 if fixed else max(lengths))
    shapes = {
        tuple(getattr(value, "shape", value) for value in batch.values()) for batch in batches
    }
    assert (len(shapes) == 1) == fixed


def test_a_pickled_loader_keeps_its_place(proteins):
    loader = sk.MLMLoader(proteins.select(slice(99)), masking=sk.Masking(span=2))
    loader.set_epoch(4)
    assert plain(list(pickle.loads(pickle.dumps(loader)))) == plain(list(loader))


def test_the_read_ahead_thread_ends_with_its_loop(proteins):
    for _ in sk.MLMLoader(proteins, prefetch=2):
        (thread,) = (t for t in threading.enumerate() if t.name.startswith("seqkit"))
        break
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {"multiprocessing_context": "fork"}),
        (0, {"multiprocessing_context": "fork", "persistent_workers": True}),
        (None, {"multiprocessing_context": "fork"}),
        (0, {"multiprocessing_context": "spawn"}),
    ],
)
def test_the_collator_is_fresh_in_each_worker_and_epoch(seed, options, tmp_path):
    (tmp_path / "same.txt").write_text(("MKVLAGHW" * 20 + "\n") * 4)
    corpus = sk.Corpus.build(tmp_path / "same.txt", sk.ProteinTokenizer(), path=tmp_path / "corpus")
    loader = DataLoader(
        corpus, collate_fn=sk.MLMCollator(corpus.tokenizer, seed=seed), num_workers=2, **options
    )
    assert len({str(batch["labels"].tolist()) for _ in range(2) for batch in loader}) == 8


@pytest.mark.parametrize("seed", [0, None])
def test_the_collator_is_fresh_on_each_rank(seed, monkeypatch):
    masks = []
    for rank in "010":
        monkeypatch.setenv("RANK", rank)
        torch.manual_seed(0)
        masks.append(plain(sk.MLMCollator(sk.ProteinTokenizer(), seed=seed)(["MKVLAGHW" * 20])))
    assert masks[0] == masks[2] != masks[1]
