"""Load a model into vLLM, and keep it supplied with traces to draw."""

import gc
import itertools
import logging
import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tsbatch.arms import Arm
from tsbatch.engines.base import Completion, ModelSpec, Prefix, Prompt, Request
from tsbatch.engines.local import hub
from tsbatch.engines.local.engine import LocalEngine, dtype_on_cpu
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.vllm import settings, versions
from tsbatch.engines.vllm.compile_cache import CompileCache, shared_folder
from tsbatch.errors import InputError, first_line

LOWEST, HIGHEST = 0.01, 2.0
STEPS_BETWEEN_ADMISSIONS = 32
"""A step that admits a trace is slower. So traces wait this long, or until a quarter of the batch is free."""


class VllmEngine(LocalEngine):
    """This engine samples with vLLM. It imports vLLM only when it loads a model."""

    extra = "vllm"

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        settings.check_arguments(spec)
        for arm in arms:
            for temperature in (arm.temperature, arm.after_thinking, *(value for _, value in arm.steps)):
                if temperature and not LOWEST <= temperature <= HIGHEST:
                    raise InputError(
                        f"vLLM cannot sample {spec.id} at temperature {temperature}. "
                        f"Use 0, or one from {LOWEST} to {HIGHEST:g}."
                    )

    @classmethod
    def sampling_args(cls, spec: ModelSpec) -> dict[str, Any]:
        names = settings.CHANGE_SAMPLES.split()
        return {key: value for key, value in spec.engine_args.items() if key in names}

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        self._version = versions.require_version()
        self._untested = versions.untested_warning(self._version)
        if self._untested:
            logging.getLogger(__name__).warning(self._untested)
        settings.check_arguments(spec)
        arguments = settings.llm_arguments(spec, longest, gpus)
        self._vocabulary, self._longest = Vocabulary(spec), longest
        settings.prepare_environment()
        self._cache = CompileCache([self._version, version("torch"), arguments], shared_folder())
        self._cache.use()
        try:
            self._load(spec, gpus)
            self._check_start(spec)
        except BaseException as error:
            if isinstance(error, Exception):
                self._cache.discard()
            self.close()
            raise
        self._cache.publish()

    def _load(self, spec: ModelSpec, gpus: int) -> None:
        from vllm.lora.request import LoRARequest

        self.llm = self._start(spec, gpus)
        self._adapter = None
        if spec.adapter:
            self._adapter = LoRARequest("adapter", 1, str(hub.folder_of(spec, "adapter")))
        config = self.llm.llm_engine.vllm_config
        self._dtype = str(config.model_config.dtype).removeprefix("torch.")
        self._room = config.scheduler_config.max_num_seqs

    def _start(self, spec: ModelSpec, gpus: int) -> Any:
        """Start vLLM. If a hybrid model has too few recurrent states, start it again with fewer sequences."""
        from vllm import LLM
        from vllm.platforms import current_platform
        from vllm.triton_utils import HAS_TRITON

        if settings.guesses_of(spec) and not HAS_TRITON:
            raise InputError(f"vLLM guesses tokens only on a GPU. Remove engine_args.guesses of {spec.id}.")
        arguments = settings.llm_arguments(spec, self._longest, gpus)
        if spec.dtype == "auto" and current_platform.is_cpu():
            arguments["dtype"] = dtype_on_cpu(hub.folder_of(spec, "model"))
        log = self._cache.folder / "errors.log"
        log.write_text("")
        os.environ[settings.ERROR_LOG_VARIABLE] = str(log)
        try:
            with _children_ignore_notices():
                return LLM(**arguments)
        except Exception as error:
            refusal = f"{error}\n{log.read_text(errors='replace')}"
            fewer = settings.fewer_sequences(refusal, arguments["max_num_seqs"])
            if not fewer:
                raise
        logging.getLogger(__name__).warning(
            f"The GPU has too few recurrent states for {arguments['max_num_seqs']} sequences of {spec.id}, "
            f"so vLLM starts again with {fewer}. To save that time, set engine_args.max_num_seqs to {fewer}."
        )
        gc.collect()  # in case that vLLM ran in this process
        return self._start(replace(spec, engine_args={**spec.engine_args, "max_num_seqs": fewer}), gpus)

    def _check_start(self, spec: ModelSpec) -> None:
        """Put the hook in and draw a few tokens. That compiles its kernel, and fails if it is passed by."""
        from tsbatch.engines.vllm.in_flight import TracesInFlight

        try:
            self.llm.collective_rpc("end_with", args=(os.getpid(),))
            self._in_flight = TracesInFlight(self.llm, self._vocabulary, self._adapter)
            # vLLM may switch on a guesser of its own for a model whose config names one.
            guesser = self.llm.llm_engine.vllm_config.speculative_config
            is_foreign = guesser and not settings.guesses_of(spec)
            if is_foreign or not any(self.llm.collective_rpc("record_signals")):
                raise RuntimeError(f"vLLM runs {spec.id} without the sampler in which entropy is taken.")
            tokens = min(4, self._longest - 1)
            list(self.sample([Request(0, Prompt((), "", [0]), Arm.plain(HIGHEST), 0, tokens)]))
        except Exception as error:
            if not self._untested:
                raise
            raise InputError(
                f"vLLM {self._version}, which tsbatch is not tested with, failed the start-up check: "
                f"{first_line(error)}. Run `pip install 'vllm=={versions.TESTED[-1]}.*'`."
            ) from error

    def provenance(self) -> dict[str, str]:
        return {
            "engine": "vllm",
            "engine_version": self._version,
            "entropy_kind": "exact",
            "dtype": self._dtype,
            "batch_size": str(self._room),
            **({"caveat": self._untested} if self._untested else {}),
        }

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        in_flight = self._in_flight
        in_flight.drop()
        drafts = self._drafts(requests)
        try:
            for step in itertools.count():
                whole: list[Completion] = []
                is_due = step % STEPS_BETWEEN_ADMISSIONS == 0 or 4 * len(in_flight) <= 3 * self._room
                while is_due and len(in_flight) + len(whole) < self._room and (draft := next(drafts, None)):
                    if draft.finish_reason:
                        whole.append(draft.trace())
                    else:
                        in_flight.send(draft)
                if not (whole or in_flight):
                    return
                yield whole or in_flight.step()
        except GeneratorExit:
            with suppress(Exception):  # vLLM may be dead
                in_flight.drop()
            raise
        except Exception:
            # SIGTERM and Ctrl-C end vLLM's processes too. We still have every token, so let the caller save.
            yield []
            raise

    def unfinished(self) -> dict[int, Prefix]:
        return self._in_flight.prefixes()

    def close(self) -> None:
        llm = self.__dict__.pop("llm", None)
        if llm:
            llm.llm_engine.engine_core.shutdown()
            self.__dict__.pop("_in_flight", None)
            del llm
            gc.collect()
        self._cache.release()


@contextmanager
def _children_ignore_notices() -> Iterator[None]:
    """Make the processes that start meanwhile ignore Slurm's notice.

    Slurm's notice of a time limit reaches every process of a job, and would kill vLLM's before we save.

    Processes started inside this block inherit the blocked signals. Our own are only delayed.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
