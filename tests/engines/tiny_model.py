"""A random two-layer Qwen3 with a byte tokenizer of its own: a real model that needs no download.

python -m tests.engines.tiny_model FOLDER
"""

import base64
import json
import sys
from pathlib import Path

from tsbatch.engines.local.tokens import import_transformers

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
END_OF_TEXT, START, END, THINK, END_THINK = range(256, 261)
KNOWN = 261
VOCABULARY = 272
"""As in the real Qwen3, the model has more ids than its tokenizer."""
TEKKEN_SIZE = 288
CONTEXT = 2048
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def build_tokenizer(folder, template=TEMPLATE, around=None, special=SPECIAL):
    """`around`, such as "<|im_start|> $A", makes the tokenizer add special tokens to every text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(special)
    if around:
        ids = [(token, core.token_to_id(token)) for token in special]
        core.post_processor = processors.TemplateProcessing(single=around, special_tokens=ids)
    import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    ).save_pretrained(folder)
    return Path(folder)


def build_tiny_model(folder, seed=0, kind="qwen3", head_scale=1.0, **settings):
    """Save the model in `folder` and return it. Its traces end by themselves, after some tens of tokens."""
    import torch

    transformers = import_transformers()
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.25,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "pad_token_id": END_OF_TEXT,
        "eos_token_id": END,
    }
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(kind, **shape | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        model.get_output_embeddings().weight[[END_OF_TEXT, END, END_THINK]] *= 1.5
        model.get_output_embeddings().weight *= head_scale
    model.save_pretrained(folder)
    # Defaults that would show at once if an engine let them in.
    defaults = {"do_sample": True, "top_k": 1, "temperature": 0.1, "repetition_penalty": 2.0}
    Path(folder, "generation_config.json").write_text(json.dumps({"eos_token_id": [END_OF_TEXT], **defaults}))
    return build_tokenizer(folder)


def as_model(folder):
    """Describe a tiny model for a config. It gets a name, as seeds would otherwise follow its random path."""
    return {"id": str(folder), "name": "tiny", "engine": "torch", "dtype": "float32"}


def build_adapter(model_folder, folder, layers=("q_proj", "v_proj")):
    """A random LoRA adapter that changes the model's output plainly."""
    import peft
    import torch

    model = import_transformers().AutoModelForCausalLM.from_pretrained(model_folder)
    config = peft.LoraConfig(r=4, lora_alpha=32, target_modules=list(layers), init_lora_weights=False)
    has_embeddings = "lm_head" in layers  # as peft would choose, but without its warning
    with torch.random.fork_rng():
        torch.manual_seed(0)
        peft.get_peft_model(model, config).save_pretrained(folder, save_embedding_layers=has_embeddings)
    return Path(folder)


def use_tekken(folder):
    """Give the model a tokenizer in Mistral's own format alone: 32 control tokens, then one for each byte."""
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        Path(folder, name).unlink()
    control = """<unk> <s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS]
        [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [TOOL_CONTENT] <pad> [PREFIX] [MIDDLE]
        [SUFFIX]"""
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": TEKKEN_SIZE, "default_num_special_tokens": 32}
    tekken = {
        "config": {"pattern": r"\s+|\S+", "version": "v7", **sizes},
        "special_tokens": [
            {"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(control.split())
        ],
        "vocab": [
            {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
            for byte in range(256)
        ],
    }
    Path(folder, "tekken.json").write_text(json.dumps(tekken))
    return Path(folder)


def split_weights(folder, other="model_extra.safetensors"):
    """Move the last norm into a file that only the index names, as some models do with further heads."""
    from safetensors.torch import load_file, save_file

    tensors, main = load_file(Path(folder, "model.safetensors")), "model-00001-of-00001.safetensors"
    places = {name: other if name == "model.norm.weight" else main for name in tensors}
    for file in (main, other):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, Path(folder, file))
    Path(folder, "model.safetensors").unlink()
    Path(folder, "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": places})
    )
    return Path(folder)


if __name__ == "__main__":
    build_tiny_model(sys.argv[1])
