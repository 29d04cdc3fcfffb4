"Packed against alone: logits and gradients, on every supported version of transformers."

import gc
import logging
import pickle
from itertools import pairwise
from unittest import mock

import pytest
import torch
import transformers
from helpers import TINY
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForTokenClassification

import seqkit as sk
from seqkit.models import attention

IDS = {"vocab_size": 33, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
ESM = {"mask_token_id": 32, "position_embedding_type": "rotary", "token_dropout": True}
MODELS = {
    "esm2": ("esm", ESM),
    "no token dropout": ("esm", ESM | {"token_dropout": False}),
    "esm1b": ("esm", ESM | {"position_embedding_type": "absolute", "emb_layer_norm_before": True}),
    "esmc": ("esmc", {}),
    "modernbert": ("modernbert", {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2}),
    # Their tables of positions are shorter than a packed row.
    "bert": ("bert", {"max_position_embeddings": 64}),
    "roberta": ("roberta", {"max_position_embeddings": 64}),
}
FAMILIES = ["esm2", "esmc", "modernbert", "bert", "roberta"]
ROUTES = ["enabled", "sdpa", "eager"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def short(proteins):
    return proteins.select(proteins.lengths < 50).select(slice(9))


@pytest.fixture(scope="module")
def batch(short):
    batch = next(
        iter(sk.MLMLoader(short, max_length=128, batch_size=5, pack=True, fixed_shapes=True))
    )
    assert (batch["cu_seq_lens_q"].diff() == 0).any() and (batch["input_ids"][-1] == 1).all()
    return batch


def sharpened(name, route="enabled", head=AutoModelForMaskedLM, **options):
    "Large weights, so that a leak between sequences is far above the tolerance."
    kind, own = MODELS[name]
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {kind}")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY | IDS | own | options)
    stock = "sdpa" if route == "enabled" else route
    model = head.from_config(config, attn_implementation=stock).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return sk.enable_packing(model) if route == "enabled" else model


def replaceable(name, **options):
    "A model that takes our attention."
    model = sharpened(name, **options)
    if not model.is_backend_compatible():
        pytest.skip(f"in transformers {transformers.__version__}, {name} takes no other attention")
    return model


def gradients(model, logits, labels):
    model.zero_grad()
    cross_entropy(logits, labels).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def lone_logits(model, batch):
    "Each sequence through the model by itself, with transformers' own attention."
    real = batch["input_ids"] != 1
    if "position_ids" in batch:
        cuts = (batch["position_ids"][real] == 0).nonzero()[1:, 0]
    else:
        cuts = real.sum(1).cumsum(0)[:-1]
    names = [name for name in ("input_ids", "token_type_ids") if name in batch]
    rows = zip(*(batch[name][real].tensor_split(cuts) for name in names), strict=True)
    inputs = [{name: t[None] for name, t in zip(names, row, strict=True)} for row in rows]
    return torch.cat([model(**one).logits[0] for one in inputs])


def assert_as_alone(model, reference, batch, wrapped=None, atol=1e-4):
    wrapped, real = model if wrapped is None else wrapped, batch["input_ids"] != 1
    alone = lone_logits(reference, batch)
    expected = gradients(reference, alone, batch["labels"][real])
    logits = wrapped(**sk.packed_inputs(wrapped, batch)).logits
    assert logits.isfinite().all()
    logits = logits.cpu().float()[real]
    torch.testing.assert_close(logits, alone, atol=atol, rtol=0)
    found = gradients(model, logits, batch["labels"][real]).cpu().float()
    torch.testing.assert_close(found, expected, atol=atol, rtol=0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", MODELS)
def test_each_sequence_gets_what_it_gets_alone(name, route, batch):
    model = sharpened(name, route)
    assert_as_alone(model, sharpened(name, "eager"), batch)
    assert sk.check_packing(model, batch) < 1e-4
    mixed = batch | {name: batch[name][:, :60] for name in ("input_ids", "position_ids")}
    with pytest.raises(ValueError, match="differ"):
        sk.check_packing(model, mixed, inputs=lambda _, b: {"input_ids": b["input_ids"]})


@pytest.mark.parametrize("name", MODELS)
def test_padded_batches_stay_right(name, short, batch):
    model = sharpened(name)
    model(**sk.packed_inputs(model, batch))
    padded = next(iter(sk.MLMLoader(short, batch_size=9)))
    assert not padded["attention_mask"].all()
    assert_as_alone(model, sharpened(name, "eager"), padded)


@pytest.mark.parametrize("route", ["enabled", "sdpa"])
@pytest.mark.parametrize("head", [AutoModel, AutoModelForTokenClassification])
@pytest.mark.parametrize("name", FAMILIES)
def test_bare_encoders_and_token_heads(name, head, route, batch):
    assert sk.check_packing(sharpened(name, route, head), batch) < 1e-4


@pytest.mark.parametrize("name", FAMILIES)
def test_only_pairs_within_a_sequence_are_computed(name, batch):
    model = replaceable(name)
    with mock.patch.object(
        attention, "scaled_dot_product_attention", wraps=scaled_dot_product_attention
    ) as calls:
        model(**sk.packed_inputs(model, batch))
    pairs = sum(len(call.args[0]) * call.args[0].shape[2] ** 2 for call in calls.call_args_list)
    assert pairs == TINY["num_hidden_layers"] * batch["cu_seq_lens_q"].diff().square().sum()


def test_bounds_are_found_from_positions_if_the_batch_has_none(batch):
    bare = {name: batch[name][1:] for name in ("input_ids", "position_ids", "labels")}
    assert_as_alone(sharpened("esm2"), sharpened("esm2", "eager"), bare)


def test_a_layer_that_the_bounds_do_not_reach_fails(batch):
    model = replaceable("bert")
    inputs = sk.packed_inputs(model, batch)
    del inputs["cu_seq_lens_q"]
    with pytest.raises(RuntimeError):
        model(**inputs)


@pytest.mark.parametrize("route", ["enabled", "sdpa"])
@pytest.mark.parametrize("pack", [False, True])
def test_token_types_reach_the_model_and_our_own_entries_do_not(pack, route, short):
    batch = dict(next(iter(sk.MLMLoader(short, max_length=128, batch_size=4, pack=pack))))
    ours = ["index", "mask_rate", "chain_ids", "token_index", "source", "loss_weight"]
    batch |= dict.fromkeys(ours, batch["labels"]) | {"names": ["a"]}
    batch["token_type_ids"] = batch["input_ids"] % 2
    model = sharpened("bert", route)
    assert not sk.packed_inputs(model, batch).keys() & {*ours, "names"}
    assert_as_alone(model, sharpened("bert", "eager"), batch)
    assert not pack or sk.check_packing(model, batch) < 1e-4
    assert "token_type_ids" not in sk.packed_inputs(sharpened("modernbert", route), batch)


def test_what_cannot_be_packed_is_refused(batch):
    classifier = sharpened("esm2", head=transformers.AutoModelForSequenceClassification)
    with pytest.raises(ValueError, match="one result for a row"):
        sk.packed_inputs(classifier, batch)
    with pytest.raises(ValueError, match="not BertModel"):
        sharpened("bert", head=AutoModel, is_decoder=True)
    model = sharpened("esm2", "sdpa")
    model.config._attn_implementation = "flex_attention"
    with pytest.raises(ValueError, match="'flex_attention'"):
        sk.packed_inputs(model, batch)
    assert sk.check_packing(sk.enable_packing(model), batch) < 1e-4


def test_a_model_that_gives_attention_maps_goes_on_giving_them(batch):
    model = sharpened("esm2", "eager")
    model.config.output_attentions = True
    maps = sk.enable_packing(model)(**sk.packed_inputs(model, batch)).attentions
    assert maps[0].shape == (5, 2, 128, 128)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_saved_model_has_no_trace_of_seqkit(name, batch, tmp_path):
    model = sharpened(name)
    model(**sk.packed_inputs(model, batch))
    model.save_pretrained(tmp_path / "enabled")
    sharpened(name, "sdpa").save_pretrained(tmp_path / "stock")
    enabled, stock = (
        {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        for folder in ("enabled", "stock")
    )
    assert enabled == stock
    loaded = AutoModelForMaskedLM.from_pretrained(tmp_path / "enabled")
    assert loaded.config._attn_implementation == "sdpa"


def test_a_copy_works_in_a_process_that_never_enabled_packing(batch):
    model = pickle.loads(pickle.dumps(sharpened("esm2")))
    for interface in (transformers.AttentionInterface, transformers.AttentionMaskInterface):
        del interface._global_mapping[attention.PACKED_ATTENTION]
    assert_as_alone(model, sharpened("esm2", "eager"), batch)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_gradient_checkpointing_repeats_the_same_dropout(name, reentrant, batch):
    dropout = {"attention_dropout": 0.3, "attention_probs_dropout_prob": 0.3}
    model = sharpened(name, hidden_dropout_prob=0.0, **dropout)

    def step(seed):
        torch.manual_seed(seed)
        logits = model(**sk.packed_inputs(model, batch)).logits
        return gradients(model, logits.flatten(0, 1), batch["labels"].flatten())

    assert torch.equal(step(0), step(1))
    model.train()
    expected = step(0)
    assert not torch.allclose(step(1), expected, atol=1e-4)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(step(0), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", FAMILIES)
def test_under_autocast(name, batch):
    model, real = sharpened(name), batch["input_ids"] != 1
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(**sk.packed_inputs(model, batch)).logits[real]
    alone = lone_logits(model, batch)
    assert (logits - alone).abs().mean() < 0.03 * alone.std()


@pytest.mark.parametrize(
    ("name", "route"),
    [("esm2", "enabled"), ("modernbert", "enabled"), ("esm2", "sdpa"), ("esmc", "sdpa")],
)
def test_through_compile_once_for_all_batches(name, route, batch, short, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])  # slow to capture
    torch.compiler.reset()
    model, reference = sharpened(name, "sdpa"), sharpened(name, "eager")
    model(**sk.packed_inputs(model, batch))  # older models fill caches in their first call
    compiled = torch.compile(model, backend="eager")
    if route == "enabled":
        assert sk.enable_packing(compiled) is compiled
    assert_as_alone(model, reference, batch, compiled)
    options = {"max_length": 128, "batch_size": 5, "pack": True, "fixed_shapes": True}
    other = next(iter(sk.MLMLoader(short.select(slice(7)), **options)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_as_alone(model, reference, other, compiled)


@pytest.mark.parametrize("route", ["enabled", "sdpa"])
def test_through_ddp(route, batch, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = sharpened("esm2", "sdpa")
        wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        if route == "enabled":
            sk.enable_packing(wrapped)
        for _ in range(2):
            assert_as_alone(model, sharpened("esm2", "eager"), batch, wrapped)
        del wrapped  # if it outlives its group, it can hang the process
        gc.collect()
    finally:
        torch.distributed.destroy_process_group()


def kernel_stand_in(q, k, v, bounds, key_bounds, longest, key_longest, scale, window):
    "What the CUDA kernels are documented to compute, and to demand."
    assert q.ndim == 3 and q.dtype == k.dtype == v.dtype and q.stride(2) == 1
    assert bounds.dtype == torch.int32 and torch.equal(bounds, key_bounds)
    assert bounds[0] == 0 and bounds[-1] == len(q)
    assert type(longest) is int and longest == key_longest >= bounds.diff().max()
    results = []
    for start, stop in pairwise(bounds.tolist()):
        scores = scale * torch.einsum("qhd,khd->hqk", q[start:stop], k[start:stop]).float()
        if window != (-1, -1):
            ahead = torch.arange(stop - start) - torch.arange(stop - start)[:, None]
            scores = scores.masked_fill((ahead < -window[0]) | (ahead > window[1]), -torch.inf)
        results.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1).to(v.dtype), v[start:stop]))
    return torch.cat(results)


@pytest.fixture
def varlen():
    "PyTorch's kernel replaced by the stand-in, behind its real signature."
    module = pytest.importorskip("torch.nn.attention.varlen")

    def run(*args, scale, window_size):
        return kernel_stand_in(*args, scale, window_size)

    with mock.patch.object(module, "varlen_attn", autospec=True, side_effect=run) as kernel:
        yield kernel


@pytest.mark.parametrize("name", FAMILIES)
def test_varlen_is_given_the_right_arguments(name, batch, varlen, monkeypatch):
    model = replaceable(name)
    monkeypatch.setattr(attention, "_suits_varlen", lambda *_: True)
    assert_as_alone(model, sharpened(name, "eager"), batch)
    assert varlen.call_count == TINY["num_hidden_layers"]
    monkeypatch.undo()
    monkeypatch.setattr(attention, "_has_varlen", lambda _: True)
    with torch.autocast("cpu", torch.bfloat16):
        model(**sk.packed_inputs(model, batch))
    assert varlen.call_count == 2 * TINY["num_hidden_layers"]


@pytest.mark.parametrize(
    ("dtype", "features", "key_heads", "dropout", "used"),
    [
        (torch.bfloat16, 24, 2, 0.0, True),
        (torch.float16, 64, 2, 0.0, True),
        (torch.float32, 64, 2, 0.0, False),
        (torch.bfloat16, 64, 2, 0.1, False),
        (torch.bfloat16, 20, 2, 0.0, False),
        (torch.bfloat16, 256, 2, 0.0, False),
        (torch.bfloat16, 64, 1, 0.0, False),
    ],
)
def test_varlen_only_where_it_applies(dtype, features, key_heads, dropout, used, varlen):
    query, key = (torch.ones(1, heads, 5, features, dtype=dtype) for heads in (2, key_heads))
    with mock.patch.object(attention, "_has_varlen", return_value=True):
        result, _ = attention.packed_attention(
            None, query, key, key, None, dropout, 1.0, cu_seq_lens_q=torch.tensor([0, 2, 5])
        )
    assert varlen.called == used and result.shape == (1, 5, 2, features)


@pytest.mark.parametrize(
    ("device", "capability", "built", "expected"),
    [
        ("cuda", (8, 0), True, True),
        ("cuda", (7, 5), True, False),
        ("cuda", (9, 0), False, False),
        ("cpu", (9, 0), True, False),
    ],
)
def test_which_cards_have_varlen(device, capability, built, expected, varlen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: built)
    assert attention._has_varlen(torch.device(device)) == expected


def test_the_real_varlen_traces_into_one_graph(monkeypatch):
    "On the meta device PyTorch checks the call and works out shapes, without the kernel."
    pytest.importorskip("torch.nn.attention.varlen")
    monkeypatch.setattr(attention, "_has_varlen", lambda _: True)
    query = torch.empty(2, 4, 16, 8, dtype=torch.bfloat16, device="meta", requires_grad=True)
    compiled = torch.compile(attention.packed_attention, backend="eager", fullgraph=True)
    bounds = torch.tensor([0, 9, 16, 32])
    result, _ = compiled(None, query, query, query, None, 0.0, 1.0, 5, bounds, 16)
    result.sum().backward()
    assert result.shape == (2, 16, 4, 8) and query.grad.shape == query.shape


@pytest.mark.parametrize("name", FAMILIES)
def test_stock_flash_attention_is_given_the_bounds(name, batch):
    model = replaceable(name)
    model.config._attn_implementation = "flash_attention_2"
    assert sk.enable_packing(model).config._attn_implementation == "flash_attention_2"

    def flash(q, k, v, mask, *, is_causal, softmax_scale, sliding_window, **given):
        assert mask is None and not is_causal
        names = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
        window = (sliding_window - 1,) * 2 if sliding_window else (-1, -1)
        flat = (part.flatten(0, 1) for part in (q, k, v))
        return kernel_stand_in(*flat, *map(given.get, names), softmax_scale, window).view(q.shape)

    with mock.patch("transformers.integrations.flash_attention._flash_attention_forward", flash):
        assert_as_alone(model, sharpened(name, "eager"), batch)


@needs_cuda
@pytest.mark.parametrize("name", FAMILIES)
def test_on_cuda_in_float32(name, batch):
    assert_as_alone(sharpened(name).cuda(), sharpened(name, "eager"), batch)


@needs_cuda
@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_on_cuda_in_half_precision(name, flash, batch):
    reference = sharpened(name, "eager")
    model = replaceable(name).cuda().half()
    if flash:
        pytest.importorskip("flash_attn")
        model.set_attn_implementation("flash_attention_2")
    elif not attention._has_varlen(model.device):
        pytest.skip("this card has no varlen kernel")
    with mock.patch.object(attention, "attend_apart", side_effect=AssertionError):
        assert_as_alone(model, reference, batch, atol=0.05)
