"""Runs one program in a forked child, in the surroundings of LiveCodeBench's runner."""

import atexit
import builtins
import ctypes
import functools
import io
import itertools
import json
import marshal
import os
import random
import resource
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from . import messages
from .checks import PROGRAM_FILE, run_check
from .values import encode

# A later module's names hide an earlier one's: `pow` is the built-in, and `datetime` is the module.
_STARRED = (
    "string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics",
    "itertools", "functools", "operator", "io", "sys", "json", "builtins", "typing",
)  # fmt: skip
PRELUDE = "".join(f"from {name} import *\n" for name in _STARRED) + "".join(
    f"import {name}\n" for name in _STARRED if name not in ("builtins", "typing")
)
RECURSION_LIMIT = 50_000
INTEGER_DIGITS = 50_000
_THREAD_STACK_BYTES = 16 << 20
_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter)
_STREAM_PATHS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


class Runner:
    """This class runs a program.

    It is built once in the warm interpreter, so a child has little left to do.
    """

    def __init__(self, packages: Mapping[str, str]) -> None:
        """Prepare what every program starts with.

        `packages` maps each importable package to its folder or file.
        """
        sys.meta_path.append(_PackageFinder(packages))
        vars(builtins).update(exit=sys.exit, quit=sys.exit, open=_open)
        os.environ.pop("LD_LIBRARY_PATH", None)
        sys.argv[:] = [PROGRAM_FILE]
        sys.dont_write_bytecode = True
        _allow_deep_recursion()
        sys.set_int_max_str_digits(INTEGER_DIGITS)
        threading.stack_size(_THREAD_STACK_BYTES)
        random.seed(0)
        _keep_temporary_files()
        self._names = vars(sys.modules["__main__"])
        self._names.clear()
        self._names.update(__name__="__main__", __file__=PROGRAM_FILE)
        exec(PRELUDE, self._names)
        self._names["open"] = _open
        self._given = len(self._names)
        # The first compilation builds the types of the syntax tree, which takes a millisecond.
        compile("0", PROGRAM_FILE, "exec")

    def run(self, request: bytes, channel: int, program: int, given: int, output: int) -> NoReturn:
        try:
            code = _read(program)
            os.close(program)
            if request == messages.COMPILE:
                _write(output, marshal.dumps(_compile(code)))
            elif request == messages.SCRIPT:
                self._run_script(marshal.loads(code), given, output)
            elif request == messages.CHECKS:
                self._load(*code.split(b"\0", 1))
                _answer_calls(lambda check: run_check(self._names, json.loads(check)), channel, given, output)
            else:
                function = self._function(code, request[1:].decode())
                _answer_calls(functools.partial(_call, function), channel, given, output)
        except BaseException as error:
            module = f": {error.name}" if isinstance(error, ModuleNotFoundError) and error.name else ""
            os.write(
                channel, messages.RAISED + f"{type(error).__name__}{module}".encode(errors="replace")[:80]
            )
            os._exit(1)
        os._exit(0)

    def _run_script(self, code: types.CodeType, given: int, output: int) -> None:
        os.dup2(given, 0)
        os.dup2(output, 1)
        # The official runner judges a program that calls exit() by its output, whatever the status.
        try:  # noqa: SIM105
            exec(code, self._names)
        except SystemExit:
            pass
        self._finish()

    def _finish(self) -> None:
        """Carry out the visible part of an interpreter's shutdown: threads, exit handlers and buffered
        output.
        """
        if threading.active_count() > 1:
            threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        own = itertools.islice(reversed(self._names.values()), max(0, len(self._names) - self._given))
        files = [value for value in own if io.IOBase in type(value).__mro__ or type(value) in _FILE_TYPES]
        for file in (sys.stdout, sys.__stdout__, *files, self._names.get("stdout")):
            try:  # noqa: SIM105
                file.flush()  # type: ignore[union-attr]
            except (AttributeError, ValueError):
                pass

    def _load(self, *sources: bytes) -> None:
        sys.modules["solution"] = sys.modules["__main__"]
        self._names["__name__"] = "solution"
        for source in sources:
            exec(_compile(source), self._names)

    def _function(self, source: bytes, name: str) -> Callable[..., object]:
        self._load(source)
        if "Solution" in self._names:
            return getattr(self._names["Solution"](), name)
        return eval(name, self._names)


def _keep_temporary_files() -> None:
    """Have `tempfile` leave its files in the scratch folder, as no file can be removed."""
    named: Any = tempfile.NamedTemporaryFile

    def kept(*arguments: Any, **options: Any) -> Any:
        return named(*arguments, **options | {"delete": False})

    vars(tempfile).update(tempdir=".", TemporaryFile=kept, NamedTemporaryFile=kept)


def _allow_deep_recursion() -> None:
    sys.setrecursionlimit(RECURSION_LIMIT)
    # These versions also count calls through C, three for a cached function, against a fixed small limit.
    if sys.version_info[:2] in ((3, 12), (3, 13)):
        for _ in range(4 * RECURSION_LIMIT):
            ctypes.pythonapi.Py_LeaveRecursiveCall()
    # Later ones read the stack's size from /proc, and assume a few megabytes under bubblewrap.
    python = ctypes.pythonapi
    if hasattr(python, "PyUnstable_ThreadState_SetStackProtection") and hasattr(python, "__libc_stack_end"):
        top = ctypes.c_size_t.in_dll(python, "__libc_stack_end").value
        size = resource.getrlimit(resource.RLIMIT_STACK)[0] * 7 // 8
        python.PyThreadState_Get.restype = ctypes.c_void_p
        arguments = map(ctypes.c_void_p, (python.PyThreadState_Get(), top - size, size))
        python.PyUnstable_ThreadState_SetStackProtection(*arguments)


def _answer_calls(answer: Callable[[bytes], bytes], channel: int, given: int, output: int) -> None:
    os.write(channel, messages.ANSWERED)
    while os.read(channel, 1):
        _write(output, answer(_read(given)))
        os.write(channel, messages.ANSWERED)


def _call(function: Callable[..., object], arguments: bytes) -> bytes:
    return encode(function(*[json.loads(line) for line in arguments.split(b"\n") if line.strip()]))


def _compile(source: bytes) -> types.CodeType:
    return compile(source.decode(), PROGRAM_FILE, "exec", dont_inherit=True)


def _read(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _write(descriptor: int, content: bytes) -> None:
    os.pwrite(descriptor, content, 0)


def _open(file: Any, *arguments: Any, **options: Any) -> Any:
    """Stand in for `open`, as /dev/stdin leads nowhere in a sandbox without /proc."""
    if isinstance(file, str) and file in _STREAM_PATHS:
        file = os.dup(_STREAM_PATHS[file])
    return io.open(file, *arguments, **options)  # noqa: UP020


class _PackageFinder:
    """This class finds the allowed packages without putting the rest of site-packages on the path."""

    def __init__(self, packages: Mapping[str, str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        location = self._packages.get(name)
        if location is None:
            return None
        import importlib.util

        if not location.endswith((".py", ".so")):
            location += "/__init__.py"
        return importlib.util.spec_from_file_location(name, location)
