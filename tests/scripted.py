"""A deterministic engine with faults on demand. A config names it as `tests.scripted:ScriptedEngine`.

A trace is a function of its seed and its question. A question that holds `p=0.3` is answered right
(with its first number) three times in ten. One that holds `longer=3` has traces three times as long.
`engine_args`:
    step_seconds  how long a step of one token for each trace in flight takes
    batch         traces in flight
    faults        a folder. While it has a file `fail`, `fail-T0.6`, `gpu-oom`, `hang` or `crash`, the engine
                  does that; a name that ends in `-once` is used up. Each load appends a line to `loads`.
                  With `hurry` steps take no time, and with `slow` twice as long. With `fail-on-poison`, a
                  prompt that holds the word `poison` fails. `crash-on-1` and the like hit only the engine
                  whose CUDA_VISIBLE_DEVICES is 1, which notes each step's time and size in `steps-on-1`.
"""

import os
import random
import re
import signal
import time
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from tsbatch.engines import Completion, Engine, Pin, Prefix, Prompt

NAME = "tests.scripted:ScriptedEngine"


@lru_cache(maxsize=2048)  # it is asked again for every token
def script(seed, prompt):
    """The text and the token ids that a seed gives."""
    rng = random.Random(seed)
    chance = re.search(r"p=([\d.]+)", prompt)
    right = re.search(r"\d+", prompt)
    longer = re.search(r"longer=(\d+)", prompt)
    is_right = rng.random() < (float(chance[1]) if chance else 0.5)
    answer = right[0] if right and is_right else 1000 + rng.randrange(6)
    token_ids = [rng.randrange(1000) for _ in range(rng.randint(2, 12) * (int(longer[1]) if longer else 1))]
    return " ".join(f"w{token}" for token in token_ids) + f" \\boxed{{{answer}}}", token_ids


class ScriptedEngine(Engine):
    continues = True

    @classmethod
    def pin(cls, spec, download=True):
        return Pin({"model": "scripted"}, 1 << 15)

    @classmethod
    def render(cls, spec, chats):
        texts = [chat[-1]["content"] for chat in chats]
        return [Prompt(chat, text, list(text.encode())) for chat, text in zip(chats, texts, strict=True)]

    def __init__(self, spec, longest, gpus=1):
        self.args, self.gpus, self.active = spec.engine_args, gpus, {}
        if Path(spec.id).is_absolute():
            Path(spec.id).stat()  # like a real engine, it needs its folder
        self.device = os.environ.get("CUDA_VISIBLE_DEVICES")
        if "faults" in self.args:
            Path(self.args["faults"]).mkdir(exist_ok=True)
            with Path(self.args["faults"], "loads").open("a") as loads:
                loads.write(f"{os.getpid()}\n")

    def provenance(self):
        return {"engine": "scripted", "engine_version": "1", "entropy_kind": "exact", "gpus": str(self.gpus)}

    def sample(self, requests):
        requests, self.active = iter(requests), {}
        while True:
            for request in islice(requests, self.args.get("batch", 8) - len(self.active)):
                self.active[request.key] = request, list(request.prefix.token_ids)
            if not self.active:
                return
            self._misbehave()
            if not ("faults" in self.args and Path(self.args["faults"], "hurry").exists()):
                time.sleep(self.args.get("step_seconds", 0) * (2 if self._is_slow() else 1))
            yield [trace for key in list(self.active) if (trace := self._step(key))]

    def _step(self, key):
        request, so_far = self.active[key]
        text, token_ids = self._script(request)
        so_far.append(token_ids[len(so_far)])
        if len(so_far) < min(len(token_ids), request.max_tokens):
            return None
        del self.active[key]
        entropies, is_whole = entropy_of(so_far), len(so_far) == len(token_ids)
        text, reason = (text, "stop") if is_whole else (text.partition("\\")[0], "length")
        return Completion(key, text, reason, len(so_far), sum(entropies) / len(so_far), so_far, entropies)

    def _script(self, request):
        return script(request.seed, request.prompt.text)

    def unfinished(self):
        return {key: Prefix(list(ids), entropy_of(ids)) for key, (_, ids) in self.active.items()}

    def _has_fault(self, name):
        folder = Path(self.args["faults"])
        for fault in (name, f"{name}-on-{self.device}"):
            with suppress(FileNotFoundError):
                (folder / f"{fault}-once").unlink()
                return True
            if (folder / fault).exists():
                return True
        return False

    def _is_slow(self):
        return "faults" in self.args and self._has_fault("slow")

    def _misbehave(self):
        if "faults" not in self.args:
            return
        if self.device:
            with Path(self.args["faults"], f"steps-on-{self.device}").open("a") as steps:
                steps.write(f"{time.time()} {len(self.active)}\n")
        arms = {request.arm.label for request, _ in self.active.values()}
        if any(map(self._has_fault, ["fail", *(f"fail-T{arm}" for arm in arms)])):
            raise RuntimeError("the scripted engine was told to fail")
        is_poisoned = any("poison" in request.prompt.text for request, _ in self.active.values())
        if is_poisoned and self._has_fault("fail-on-poison"):
            raise RuntimeError("the scripted engine met a prompt that it cannot take")
        if self._has_fault("gpu-oom"):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if self._has_fault("crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._has_fault("hang"):
            time.sleep(3600)


def entropy_of(token_ids):
    return [token / 512 for token in token_ids]  # exact in float32
