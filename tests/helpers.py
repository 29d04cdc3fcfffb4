import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
from transformers import EsmConfig, EsmForMaskedLM

ROOT = Path(__file__).parents[1]
TINY = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def tiny_esm(tokenizer, **options):
    torch.manual_seed(0)
    ids = {"pad_token_id": tokenizer.pad_token_id, "mask_token_id": tokenizer.mask_token_id}
    options = {"position_embedding_type": "rotary", **TINY, **ids, **options}
    return EsmForMaskedLM(EsmConfig(vocab_size=len(tokenizer), **options))


def sequences(batch, pad):
    "The (input_ids, labels) of each sequence in a padded or packed batch, as lists."
    ids, labels = batch["input_ids"], batch["labels"]
    if "attention_mask" in batch:
        real = batch["attention_mask"].bool()
        return [(i[r].tolist(), t[r].tolist()) for i, t, r in zip(ids, labels, real, strict=True)]
    cuts = batch["cu_seq_lens_q"][1:-1].tolist()
    parts = zip(ids.flatten().tensor_split(cuts), labels.flatten().tensor_split(cuts), strict=True)
    return [(i.tolist(), t.tolist()) for i, t in parts if len(i) and (i[0] != pad or t[0] != -100)]


def plain(value):
    "Tensors, arrays and encodings as lists and dicts."
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def python(*arguments, env=None, **options):
    "Run Python, and return what it printed."
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | (env or {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=400, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


def torchrun(ranks=2):
    "Python's arguments for starting that many ranks, which meet on the loopback address."
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *options]


def sharp(model):
    "The model with larger random weights, so that what it gives depends on the context."
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model
