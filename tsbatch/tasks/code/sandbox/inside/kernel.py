"""Makes the calls by which a process gives up its rights for good."""

import ctypes
import os
import signal
import stat
import struct
from collections.abc import Iterable

from .syscalls import number

# PyDLL keeps the interpreter lock, which `fork` relies on.
_libc = ctypes.PyDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522

_WRITE_FILE, _READ_FILE, _READ_DIR, _MAKE_FILE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 3, 1 << 8, 1 << 14
_RIGHTS_IN_LANDLOCK_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_RULE_PATH_BENEATH = 1


def _checked(name: str, result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def syscall(name: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return _checked(name, _libc.syscall(ctypes.c_long(number(name) or -1), *words))


def fork() -> int:
    """Fork a process that has one thread.

    It skips the hooks of `os.fork`, which reseed `random` and are slow.
    """
    return _checked("fork", _libc.fork())


def die_with_parent() -> None:
    _checked("prctl", _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), None, None, None))


def drop_privileges() -> None:
    _checked("prctl", _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, None, None, None))
    syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


class SeccompFilter:
    """A seccomp filter is made ready once, so that a child installs it in one call."""

    def __init__(self, instructions: bytes) -> None:
        self._buffer = ctypes.create_string_buffer(instructions)
        self._header = struct.pack("HP", len(instructions) // 8, ctypes.addressof(self._buffer))

    def install(self) -> None:
        _checked("seccomp", _libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._header, None, None))


def landlock(readable: Iterable[str], listable: Iterable[str], writable: Iterable[str]) -> None:
    """Give up access to every path but the given ones."""
    version = syscall("landlock_create_ruleset", 0, 0, 1)
    handled = (1 << _RIGHTS_IN_LANDLOCK_VERSION.get(version, 16)) - 1
    ruleset = syscall("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)
    read = _READ_FILE | _READ_DIR
    write = read | _WRITE_FILE | _MAKE_FILE | _TRUNCATE
    for paths, rights in ((readable, read), (listable, _READ_DIR), (writable, write)):
        for path in paths:
            handle = os.open(path, os.O_PATH)
            possible = handled if stat.S_ISDIR(os.fstat(handle).st_mode) else _READ_FILE | _WRITE_FILE
            rule = struct.pack("=Qi", rights & possible, handle)
            syscall("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
            os.close(handle)
    syscall("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
