"""Find the source of a user's module, and of the user's other modules that it imports. Nothing is run."""

import ast
import importlib.util
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_INSTALLED = frozenset(["site-packages", "dist-packages"])


def own_sources(modules: Sequence[str]) -> list[bytes]:
    """Return the source of these modules, and of all that they import, also inside a function.

    The standard library, tsbatch and installed packages are left out, but for those that hold `modules`.
    """
    packages = {module.partition(".")[0] for module in modules}
    names, sources = list(dict.fromkeys(modules)), []
    for name in names:  # The list grows as we go.
        if path := _own_file(name, packages):
            sources.append(path.read_bytes())
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            names += [each for each in dict.fromkeys(_imports(sources[-1], package)) if each not in names]
    return sources


def _own_file(module: str, packages: Collection[str]) -> Path | None:
    top, *below = module.split(".")
    if top == "__main__":
        places = [getattr(sys.modules[top], "__file__", "")]
    elif top not in packages and (top in sys.stdlib_module_names or top == "tsbatch"):
        places = []
    else:
        places = _places_of(top)
    for place in map(Path, places):
        within = place.joinpath(*below)
        for path in (within, within / "__init__.py", Path(f"{within}.py")):
            if (
                path.suffix == ".py"
                and path.is_file()
                and (top in packages or _INSTALLED.isdisjoint(path.parts))
            ):
                return path
    return None


def _places_of(top: str) -> list[str]:
    """List the folders of a top-level package, or the file of a top-level module."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            return list(spec.submodule_search_locations or [spec.origin or ""])
    return []


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Yield each name that may be an imported module: `from a import b` gives `a` and `a.b`."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import that leads nowhere
                    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
