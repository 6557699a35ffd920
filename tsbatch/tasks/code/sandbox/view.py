"""Finds the files that a program can see: this Python, its libraries and the allowed packages."""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tsbatch.tasks.code.sandbox.policy import SandboxError

PYTHON = Path(sys.executable).resolve()
START_SECONDS = 120
_HERE = Path(__file__).parent.resolve()
_INSTALLED_PACKAGES = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class SandboxView:
    """A view lists the files and folders that a program may read."""

    standard_library: tuple[Path, ...]
    """Folders that are visible but for the packages installed in them."""
    others: tuple[Path, ...]
    packages: dict[str, str]
    """The folder or file of each allowed package."""

    def landlock_rules(self, scratch: Path) -> dict[str, list[str]]:
        modules = [
            entry
            for folder in self.standard_library
            for entry in folder.iterdir()
            if entry.name not in _INSTALLED_PACKAGES and entry.exists()
        ]
        return {
            "readable": [*map(str, modules), *map(str, self.others), "/dev/urandom"],
            "listable": [*map(str, self.standard_library)],
            "writable": [str(scratch), os.devnull],
        }

    def bubblewrap_command(self, scratch: Path) -> list[str]:
        """Return a command that runs whatever follows it in an empty root that holds only this view."""
        bubblewrap = shutil.which("bwrap")
        if bubblewrap is None:
            raise SandboxError("bwrap is not on the PATH")
        command: list[str | Path] = [bubblewrap, "--unshare-all", "--cap-drop", "ALL"]
        for folder in self.standard_library:
            command += ["--ro-bind", folder, folder]
        hidden = [
            path
            for folder in self.standard_library
            for name in _INSTALLED_PACKAGES
            if (path := folder / name).is_dir() and not path.is_symlink()
        ]
        for folder in hidden:
            command += ["--tmpfs", folder]
        for path in self.others:
            command += ["--ro-bind", path, path]
        for device in (os.devnull, "/dev/urandom"):
            command += ["--dev-bind", device, device]
        command += ["--bind", scratch, scratch, "--chdir", scratch]
        for folder in (*hidden, Path("/")):
            command += ["--remount-ro", folder]
        return [*map(str, command), "--"]


@functools.cache
def find_view(packages: tuple[str, ...]) -> SandboxView:
    """Find the view by asking an interpreter what it loads, as conda and cluster modules keep libraries
    anywhere.
    """
    locations = {name: str(locate_package(name)) for name in packages}
    try:
        listing = subprocess.run(
            [*python_command("libraries"), json.dumps(locations)],
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=START_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"cannot start Python: {error}") from error
    if listing.returncode:
        raise SandboxError(last_line(listing.stderr))
    found = json.loads(listing.stdout.splitlines()[-1])

    standard = [Path(folder) for folder in found["path"] if Path(folder).is_dir()]
    folders = [_HERE / "inside"]
    for location in map(Path, locations.values()):
        folders += [location, location.with_name(f"{location.name}.libs")]
    libraries = {Path(os.path.normpath(name)) for name in found["libraries"] if name.startswith("/")}
    files = [path for path in libraries if not _within(path, standard + folders)]
    others = [PYTHON, Path("/etc/ld.so.cache"), *folders, *sorted(_with_aliases(files))]
    return SandboxView(
        standard_library=tuple(folder for folder in standard if not _within(folder.parent, standard)),
        others=tuple(path for path in others if path.exists()),
        packages=locations,
    )


def locate_package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.has_location or spec.origin is None:
        raise SandboxError(f"the package '{name}' is not installed")
    origin = Path(spec.origin)
    return (origin.parent if spec.submodule_search_locations else origin).resolve()


def python_command(module: str) -> list[str]:
    """Return a command that runs `main` of a module in `inside`, with only the standard library."""
    start = f"import sys; sys.path.append({str(_HERE)!r}); from inside.{module} import main; sys.path.pop()"
    return [str(PYTHON), "-S", "-P", "-X", "utf8", "-c", f"{start}; main()"]


def environment() -> dict[str, str]:
    """Return the sandbox's environment.

    Of the user's, it keeps only the path without which a cluster module's Python does not start.
    """
    variables = {
        "PYTHONHASHSEED": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",  # an arena for each thread would use up the address space
    }
    if "LD_LIBRARY_PATH" in os.environ:
        variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return variables


def last_line(errors: bytes) -> str:
    lines = errors.decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "Python ended without a message"


def _with_aliases(libraries: list[Path]) -> set[Path]:
    """Add the other names of each library.

    The loader lists a library once, but may need it by several names: conda's BLAS has three.
    """
    names = set(libraries)
    identities = {_identity(library) for library in libraries}
    for folder in {library.parent for library in libraries}:
        with contextlib.suppress(PermissionError):
            names.update(path for path in folder.glob("*.so*") if _identity(path) in identities)
    return names


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _within(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
