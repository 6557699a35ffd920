"""Tiny random reward models, saved as each family publishes its own."""

import json

from tests.engines.tiny_model import CONTEXT, END_OF_TEXT, SPECIAL, VOCABULARY, build_tokenizer
from tsbatch.engines.local.tokens import import_transformers


def build(folder, auto_class="AutoModelForSequenceClassification", kind="qwen3", **settings):
    """Save a model with its tokenizer in `folder`, and return both."""
    import torch

    transformers = import_transformers()
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.25,
        "pad_token_id": END_OF_TEXT,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **shape | settings)
        model = getattr(transformers, auto_class).from_config(config).eval().requires_grad_(False)
    model.save_pretrained(folder)
    build_tokenizer(folder, special=[*SPECIAL, "<extra_0>", "\u043a\u0438"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.bos_token = "<|endoftext|>"
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def with_own_head(folder, architecture, name, head, file):
    """Save a model whose head and class transformers does not have. Return its body and its tokenizer."""
    import torch
    from safetensors.torch import save_file

    model, tokenizer = build(folder, "AutoModel", "qwen2")
    weights = {f"model.{key}": value for key, value in model.state_dict().items()}
    weights |= {f"{name}.{key}": value for key, value in head.requires_grad_(False).state_dict().items()}
    (folder / "model.safetensors").unlink()
    (torch.save if file.endswith(".bin") else save_file)(weights, folder / file)
    own = {"architectures": [architecture], "auto_map": {"AutoModel": f"modeling_qwen2_rm.{architecture}"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    return model, tokenizer
