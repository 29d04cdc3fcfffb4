"Packed against alone: logits and gradients."

import pytest
import torch
import transformers
from helpers import TINY, sequences, tiny_esm
from torch.nn.functional import cross_entropy

import seqkit as sk

tokenizer = sk.ProteinTokenizer.esm2()
IDS = {"vocab_size": 33, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}


def from_config(kind, **options):
    config = transformers.AutoConfig.for_model(kind, **TINY, **IDS, **options)
    return transformers.AutoModelForMaskedLM.from_config(config)


MODELS = {
    "esm2": lambda: tiny_esm(tokenizer, token_dropout=True),
    "no token dropout": lambda: tiny_esm(tokenizer),
    "esm1b": lambda: tiny_esm(
        tokenizer,
        token_dropout=True,
        position_embedding_type="absolute",
        emb_layer_norm_before=True,
    ),
    "modernbert": lambda: from_config(
        "modernbert", local_attention=8, cls_token_id=0, sep_token_id=2
    ),
    "esmc": lambda: from_config("esmc"),
}


@pytest.fixture(scope="module")
def batch(proteins):
    short = proteins.select(proteins.lengths < 50).select(slice(9))
    return next(
        iter(sk.MLMLoader(short, max_length=128, batch_size=4, pack=True, fixed_shapes=True))
    )


def sharpened(name, attention):
    "Large weights, so that a leak between sequences is far above the tolerance."
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    model.set_attn_implementation(attention)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


def gradients(model, logits, labels):
    model.zero_grad()
    cross_entropy(logits, labels).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def assert_as_alone(wrapped, model, batch):
    rows = [(torch.tensor(ids), torch.tensor(labels)) for ids, labels in sequences(batch, 1)]
    labels = torch.cat([labels for _, labels in rows])
    alone = torch.cat([model(input_ids=ids[None]).logits[0] for ids, _ in rows])
    expected = gradients(model, alone, labels)
    packed = wrapped(**sk.packed_inputs(wrapped, batch)).logits[batch["input_ids"] != 1]
    torch.testing.assert_close(packed, alone, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradients(model, packed, labels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", MODELS)
def test_each_sequence_gets_what_it_gets_alone(name, attention, batch):
    model = sharpened(name, attention)
    assert_as_alone(model, model, batch)
    assert sk.check_packing(model, batch) < 1e-4
    with pytest.raises(ValueError, match="differ"):
        sk.check_packing(model, batch, inputs=lambda _, b: {"input_ids": b["input_ids"]})


@pytest.mark.parametrize("name", ["esm2", "modernbert", "esmc"])
def test_through_compile(name, batch):
    model = sharpened(name, "sdpa")
    assert_as_alone(torch.compile(model, backend="eager"), model, batch)


def test_through_ddp(batch, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = sharpened("esm2", "sdpa")
        assert_as_alone(
            torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True),
            model,
            batch,
        )
    finally:
        torch.distributed.destroy_process_group()
