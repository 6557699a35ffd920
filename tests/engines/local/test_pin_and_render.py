import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors

from tests import runs
from tests.engines.tiny_model import CONTEXT, END, SPECIAL, START, build_tokenizer, split_weights
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, engine_class
from tsbatch.engines.local import checkpoint, hub
from tsbatch.engines.local.context import read_context
from tsbatch.engines.local.tokens import render
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.errors import InputError

OLD, NEW = "a" * 40, "b" * 40
YARN = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 32}
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy", copy_function=shutil.copyfile)


@pytest.fixture
def cache(tiny, tmp_path, monkeypatch):
    """An offline cache in which `main` of org/tiny has moved from OLD to NEW."""
    home = tmp_path / "hub" / "models--org--tiny"
    for commit in (OLD, NEW):
        shutil.copytree(tiny, home / "snapshots" / commit)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(NEW)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return home


def test_a_fingerprint_survives_a_copy_and_a_trainers_files(tiny, model, adapter):
    for name in ("optimizer.pt", "trainer_state.json", "README.md", "training_args.bin"):
        (model / name).write_text("more")
    pin = hub.pin(ModelSpec(str(tiny), adapter=str(adapter)))
    assert (set(pin.revisions), pin.context_length) == ({"model", "adapter"}, CONTEXT)
    assert hub.pin(ModelSpec(str(model), adapter=str(adapter), pin=pin)) == pin


def test_a_change_to_any_one_tensor_is_noticed(model):
    import numpy as np
    from safetensors.numpy import save_file

    tensors = {
        "big": np.zeros(4 << 20, np.float16),
        **{f"norm{i}": np.zeros(64, np.float16) for i in range(5)},
    }
    save_file(tensors, model / "model.safetensors")
    spec = ModelSpec(str(model), pin=hub.pin(ModelSpec(str(model))))
    for name, tensor in tensors.items():
        save_file(tensors | {name: tensor + 1}, model / "model.safetensors")
        with pytest.raises(InputError, match="have changed since"):
            hub.folder_of(spec, "model")


@pytest.mark.parametrize(
    ("weights", "others"),
    [
        ("model.safetensors", "pytorch_model.bin tf_model.h5 onnx/model.onnx onnx/config.json a.gguf"),
        ("model.safetensors", "model.fp16.safetensors original/tokenizer.model runs/events README.md"),
        (
            "model-00001-of-00002.safetensors model-00002-of-00002.safetensors model.safetensors.index.json",
            "consolidated.safetensors pytorch_model.bin.index.json pytorch_model-00001-of-00001.bin",
        ),
        ("model.safetensors-00001-of-00001.safetensors model.safetensors.index.json", "optimizer.pt"),
        ("pytorch_model.bin", "training_args.bin flax_model.msgpack"),
    ],
)
def test_one_format_of_weights_is_fetched(weights, others):
    small = ["config.json", "generation_config.json", "tokenizer.json", "merges.txt", "chat_template.jinja"]
    names = [*small, *weights.split(), *others.split()]
    assert checkpoint.needed_files(names, "model") == sorted(small + weights.split())
    assert checkpoint.needed_files(names, "tokenizer") == sorted(small)


@pytest.mark.parametrize(
    ("config", "length"),
    [
        ({"n_positions": 1024}, 1024),
        ({"text_config": {"max_position_embeddings": 4096}}, 4096),
        ({"max_position_embeddings": 100, "rope_scaling": {"type": "yarn", "factor": 4.0}}, 400),
        ({"max_position_embeddings": 100, "rope_scaling": {"rope_type": "llama3", "factor": 8}}, 100),
        ({"max_position_embeddings": 512, "rope_parameters": {"full_attention": YARN}}, 96),
        ({}, None),
    ],
)
def test_context_length(tmp_path, config, length):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_context(json.loads((tmp_path / "config.json").read_text())).length == length


def test_offline_the_cache_serves_and_a_pin_holds(cache):
    spec = ModelSpec("org/tiny")
    assert hub.pin(spec).revisions == hub.pin(spec, download=False).revisions == {"model": NEW}
    pinned = replace(spec, pin=hub.pin(replace(spec, revision=OLD)))
    assert hub.pin(pinned).revisions == {"model": OLD}
    assert hub.folder_of(pinned, "model").name == OLD
    (cache / "snapshots" / OLD / "model.safetensors").unlink()
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        hub.folder_of(pinned, "model")
    assert hub.pin(ModelSpec("org/absent"), download=False).revisions == {}


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        (errors.GatedRepoError, 403, "is gated"),
        (errors.RepositoryNotFoundError, 401, "Check the spelling"),
        (errors.RevisionNotFoundError, 404, "has no revision"),
    ],
)
def test_the_hubs_refusals_are_explained(cache, monkeypatch, kind, status, words):
    def refuse(*arguments, **options):
        raise kind(
            "no", response=SimpleNamespace(status_code=status, headers={}, text="", json=dict, request=None)
        )

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", refuse)
    with pytest.raises(InputError, match=words):
        hub.pin(ModelSpec("org/other"))


def test_folders_that_are_no_model(model, adapter, tmp_path):
    def refused(source, words):
        with pytest.raises(InputError, match=words):
            hub.pin(ModelSpec(str(source)), download=False)

    refused(adapter, "under `adapter:`")
    refused(tmp_path / "absent", "is not a folder")
    refused("a/b/c", "neither a folder nor a hub id")
    (model / "config.json").write_text("{")
    refused(model, "Cannot read .*config.json")
    (model / "model.safetensors.index.json").write_text('{"weight_map": {"w": "model-2-of-2.safetensors"}}')
    refused(model, "lacks model-2-of-2")


def test_the_login_node_stays_light_and_quiet(cache):
    script = """
import sys
from tsbatch.engines import ModelSpec, engine_class
spec = ModelSpec("org/tiny")
for name in ("openai", "vllm", "torch"):
    engine_class(name).check(spec, [])
    pin = engine_class(name).pin(spec, download=False)
assert pin.context_length
assert not {"torch", "transformers", "openai", "huggingface_hub.hf_api"} & set(sys.modules)
sys.modules["torch"] = None
assert engine_class("vllm").render(spec, [[{"role": "user", "content": "x" * 5000}]])[0].token_ids
"""
    environ = {name: value for name, value in os.environ.items() if name != "TRANSFORMERS_VERBOSITY"}
    environ |= {"HF_HUB_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environ, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("settings", "end"),
    [
        ({}, "Hi<|im_end|>\n<|im_start|>assistant\n"),
        ({"thinking": False}, "assistant\n<think>\n\n</think>\n\n"),
        ({"chat": False}, "Be brief.\n\nHi"),
        (
            {
                "chat_template": "{% for m in messages %}{{ m.content }} {% endfor %}{{ enable_thinking }}",
                "thinking": True,
            },
            "Hi True",
        ),
    ],
)
def test_rendering(tiny, settings, end):
    spec = ModelSpec(str(tiny), **settings)
    (prompt,) = render(spec, [CHAT])
    assert prompt.text.endswith(end)
    assert Vocabulary(spec).decode(prompt.token_ids) == prompt.text


def test_one_bos_and_no_eos(tiny, tmp_path):
    spec = ModelSpec(str(tiny), tokenizer=str(build_tokenizer(tmp_path, around="<|im_start|> $A <|im_end|>")))
    chats = [[{"role": "user", "content": text}] for text in ("Hi", "<|im_start|>Hi")]
    for prompt in render(spec, chats[:1]) + render(replace(spec, chat=False), chats):
        assert prompt.token_ids[0] == START != prompt.token_ids[1]
        assert prompt.token_ids[-1] != END


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "Set `chat: false`"),
        ("{% for %}", "Correct `chat_template`"),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("templates/chat.jinja", "never uses `messages`"),
    ],
)
def test_bad_templates(model, template, words):
    (model / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match=words):
        render(ModelSpec(str(model), chat_template=template), [CHAT])


@pytest.mark.parametrize("revision", [None, NEW])
def test_a_snapshot_that_is_known_to_lack_a_file_is_not_used(cache, monkeypatch, revision):
    def fail(*arguments, **options):
        raise OSError("No space left on device")

    names = [*checkpoint.listing(cache / "snapshots" / NEW), "special_config.json"]
    info = SimpleNamespace(sha=NEW, siblings=[SimpleNamespace(rfilename=name) for name in names])
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", lambda *arguments, **options: info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(InputError, match="No space left"):
        hub.pin(ModelSpec("org/tiny", revision=revision))


def test_a_variable_that_the_template_would_ignore_is_refused(tiny):
    spec = ModelSpec(str(tiny), chat_template=MESSAGES + " {{ reasoning_effort }}")
    (prompt,) = render(replace(spec, chat_template_kwargs={"reasoning_effort": "high"}), [CHAT])
    assert prompt.text == "Be brief.Hi high"
    with pytest.raises(InputError, match=r"never uses\. Did you mean 'reasoning_effort'"):
        render(replace(spec, chat_template_kwargs={"reasoning_efort": "high"}), [CHAT])


def test_a_launch_checks_and_fixes_what_shapes_the_thinking(tiny, tmp_path):
    def start(name="run", **keys):
        model = {"id": str(tiny), "engine": "torch", **keys}
        schedules = {"cool": {"thinking": 1.2, "answer": 0.3}}
        settings = {"temperatures": ["cool"], "samples": 1, "max_tokens": 2, "arms": schedules}
        return runs.start(tmp_path, name, models=[model], **settings)

    plain = build_tokenizer(tmp_path / "plain", "{{ messages[-1].content }}", special=SPECIAL[:3])
    with pytest.raises(InputError, match=r"schedule 'cool' .* no thinking tags"):
        start(tokenizer=str(plain))
    start("named", tokenizer=str(plain), thinking_tags=["<a>", "</a>"])
    runs.sample(start())
    for change in ({"thinking_tags": ["<a>", "</a>"]}, {"chat_template_kwargs": {"enable_thinking": False}}):
        with pytest.raises(InputError, match="cannot be pooled"):
            start(**change)
    with pytest.raises(InputError, match="Keep one"):
        start(thinking=True, chat_template_kwargs={"enable_thinking": False})


def test_every_file_that_the_index_names_is_fetched(cache, model, monkeypatch):
    def download(repository, revision, allow_patterns):
        snapshot = cache / "snapshots" / commit
        snapshot.mkdir(exist_ok=True)
        for name in allow_patterns:
            shutil.copy(model / name, snapshot)
        return snapshot

    commit = "c" * 40
    (split_weights(model) / "model.fp16.safetensors").touch()
    info = SimpleNamespace(
        sha=commit, siblings=[SimpleNamespace(rfilename=n) for n in checkpoint.listing(model)]
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", lambda *arguments, **options: info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert hub.pin(ModelSpec("org/tiny")).revisions == {"model": commit}
    fetched = checkpoint.listing(cache / "snapshots" / commit)
    assert set(checkpoint.listing(model)) - set(fetched) == {"model.fp16.safetensors"}


MESSAGES = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.mark.parametrize("name", ["enable_thinking", "thinking"])
def test_thinking_reaches_the_switch_under_either_name(tiny, name):
    template = MESSAGES + f"{{{{ '<think>' if {name} else '</think>' }}}}"
    specs = (ModelSpec(str(tiny), chat_template=template, thinking=is_on) for is_on in (True, False))
    texts = [render(spec, [[{"role": "user", "content": "Hi"}]])[0].text for spec in specs]
    assert texts == ["Hi<think>", "Hi</think>"]


@pytest.mark.parametrize("ending", ["<think>", ""])
def test_thinking_without_a_switch_is_refused_unless_the_model_does_so_anyway(tiny, ending, caplog):
    spec = ModelSpec(str(tiny), chat_template=MESSAGES + ending, thinking=bool(ending))
    chats = [[{"role": "user", "content": "Hi"}]]
    assert render(spec, chats)[0].text == f"Hi{ending}" and "no switch for thinking" in caplog.text
    with pytest.raises(InputError, match="no switch for thinking"):
        render(replace(spec, thinking=not spec.thinking), chats)


@pytest.mark.parametrize(("thinking", "is_refused"), [(None, True), (False, True), (True, False)])
def test_a_schedule_is_refused_if_thinking_is_off_and_the_prompt_leaves_it_open(tiny, thinking, is_refused):
    template = "{{ '<|think|>' if enable_thinking }}" + MESSAGES  # as Gemma's is
    spec = ModelSpec(str(tiny), chat_template=template, thinking=thinking)
    prompts = render(spec, [[{"role": "user", "content": "Hi"}]])
    with pytest.raises(InputError, match="Set `thinking: true`") if is_refused else nullcontext():
        engine_class("torch").check_prompts(spec, [Arm("cool", 1.2, after_thinking=0.6)], prompts)


def test_a_message_that_the_template_drops_is_refused_and_one_that_it_rewrites_is_not(tiny):
    chats = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]]
    with pytest.raises(InputError, match="drops the `system` message"):
        render(ModelSpec(str(tiny), chat_template="{{ messages[-1].content }}"), chats)
    with pytest.raises(InputError, match="drops the `user` message"):
        render(ModelSpec(str(tiny), chat_template="{{ messages[0].content }}"), chats)
    loud = MESSAGES.replace("m.content", "m.content | upper")
    assert render(ModelSpec(str(tiny), chat_template=loud), chats)[0].text == "BE BRIEF.HI"
