"""Reads a YAML file and remembers its lines, so that every complaint can name one."""

import codecs
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from tsbatch.errors import InputError

Key = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000

_INT = re.compile(r"[-+]?(0|[1-9][0-9_]*)$")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)$")
_INDENT_AND_KEY = re.compile(r"^[- \xa0]*([\w-]+:[ \xa0]*)?", re.MULTILINE)
"""Where YAML needs plain spaces, and text pasted from a web page has no-break ones."""
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """This loader reads YAML without the 1.1 rules that make 14400 of `4:00:00`, 21 of `025` and a date of a
    name.
    """


_Loader.yaml_implicit_resolvers = {
    first: [
        rule for rule in rules if rule[0].removeprefix(_TAG) not in ("int", "float", "timestamp", "value")
    ]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
_Loader.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))


def spelled(key: object) -> str:
    """Spell a key in one way, so that `Max-Tokens` and `max_tokens` are the same."""
    return str(key).strip().lower().replace("-", "_")


def read_text(path: Path) -> str:
    """Read a small text file, however an editor saved it."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MB, the limit for settings. Check the path.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass
class Document:
    """A document holds a YAML file's data, and the place where each key was set."""

    name: str
    data: dict[str, Any]
    folder: Path = field(default_factory=Path.cwd)
    """Relative paths start here."""
    places: dict[tuple[str, ...], str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(str(path), {}, path.absolute().parent)
        data = document._parse(read_text(path), (), str(path))
        if not isinstance(data, dict):
            raise InputError(
                f"{path}, line 1: expected lines of `key: value`. `tsbatch init` writes an example."
            )
        document.data = data
        return document

    def where(self, key: Key) -> str:
        """Return the place of `key`, or of the nearest section around it."""
        parts = tuple(map(spelled, key))
        while parts and parts not in self.places:
            parts = parts[:-1]
        place = self.places.get(parts, self.name)
        inside = (text for inner, text in self.places.items() if parts and inner[: len(parts)] == parts)
        options = dict.fromkeys(text for text in inside if text.startswith("--set ") and text != place)
        return f"{place}, with {' '.join(options)}" if options else place

    def error(self, key: Key, message: str) -> InputError:
        return InputError(f"{self.where(key)}: {message}")

    def renumbered(self, section: str, origins: Sequence[int]) -> "Document":
        """Return the document in which item `i` of a list has the places that item `origins[i]` has here."""
        of_items = {k: v for k, v in self.places.items() if k[0] == section and k[1:] and k[1].isdigit()}
        places = {key: place for key, place in self.places.items() if key not in of_items}
        for number, origin in enumerate(origins):
            places |= {(section, str(number), *k[2:]): v for k, v in of_items.items() if k[1] == str(origin)}
        return replace(self, places=places)

    def apply(self, assignments: Iterable[str], prefix: str = "") -> None:
        """Apply `--set a.b=value` options. A list's item goes by its number or its name."""
        for assignment in assignments:
            place = f"--set {prefix}{assignment}"
            path, equals, text = assignment.partition("=")
            if not equals or not path.strip():
                raise InputError(f"{place}: expected KEY=VALUE, such as samples=64.")
            parent, key = self._walk(path.strip(), place)
            spelling = tuple(map(spelled, key))
            self.places = {k: v for k, v in self.places.items() if k[: len(key)] != spelling}
            parent[key[-1]] = self._parse(text, key, place, numbered=False)
            self.places[spelling] = place
            for length in range(1, len(spelling)):  # sections that the option has made
                self.places.setdefault(spelling[:length], place)

    def _walk(self, path: str, place: str) -> tuple[Any, Key]:
        """Return the container that holds `path`, made if need be, and the path as keys."""
        node: Any = self.data
        key: Key = ()
        while True:
            step, path = _next_step(node, path, place, is_temperature=key[-1:] == ("samples",))
            key += (step,)
            if not path:
                return node, key
            child = node[int(step)] if isinstance(node, list) else node.get(step)
            if not isinstance(child, dict | list):
                child = node[step] = _expanded(key, child)
            node = child

    def _parse(self, text: str, key: Key, name: str, numbered: bool = True) -> Any:
        text = _INDENT_AND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text)
        loader = None
        try:
            loader = _Loader(text)
            root = loader.get_single_node()
            if root is None:
                return None
            self._index(root, key, name, numbered, budget=[MAX_VALUES])
            return loader.construct_document(root)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if numbered and error.problem_mark else ""
            raise InputError(
                f"{name}{line}: not valid YAML: {error.problem}. Indent with spaces, and put text that holds "
                "`: `, `{` or a backslash in 'single quotes'."
            ) from error
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(
                f"{name}: not YAML text ({str(error).splitlines()[0]}). Check the file."
            ) from error
        except RecursionError:
            raise InputError(f"{name}: nested more than {MAX_DEPTH} deep. Flatten it.") from None

    def _index(self, node: yaml.Node, key: Key, name: str, numbered: bool, budget: list[int]) -> None:
        budget[0] -= 1
        if len(key) > MAX_DEPTH or budget[0] < 0:
            raise InputError(f"{name}: more than {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.")
        children: list[tuple[Any, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(label.value, label, value) for label, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(number, item, item) for number, item in enumerate(node.value)]
        seen: dict[str, str] = {}
        for step, marked, child in children:
            place = f"{name}, line {marked.start_mark.line + 1}" if numbered else name
            if str(step) in seen and step != "<<":
                raise InputError(f"{place}: '{step}' is set twice, first at {seen[str(step)]}. Keep one.")
            seen[str(step)] = self.places[tuple(map(spelled, (*key, step)))] = place
            self._index(child, (*key, step), name, numbered, budget)


def _next_step(node: Any, path: str, place: str, is_temperature: bool) -> tuple[str | int, str]:
    """Split the first key off a dotted path. Names and temperatures may hold dots themselves."""
    if isinstance(node, list):
        names = [item.get("name", item.get("id")) if isinstance(item, dict) else item for item in node]
        choices = [(str(n), n) for n in range(len(node))] + [(str(name), n) for n, name in enumerate(names)]
    else:
        choices = [(str(key), key) for key in node]
    for name, step in sorted(choices, key=lambda choice: -len(choice[0])):
        if spelled(path + ".").startswith(spelled(name + ".")):
            return step, path[len(name) + 1 :]
    if isinstance(node, list):
        raise InputError(f"{place}: the list has no such item. Give a name, or a number below {len(node)}.")
    head, _, rest = (path, "", "") if is_temperature else path.partition(".")
    return head, rest


def _expanded(key: Key, short: Any) -> dict[str, Any]:
    """Return the long form of a setting written in its short form, so that one key of it can be set."""
    if short is None:
        return {}
    long_key = "default" if key[-1] == "samples" else {"models": "id", "datasets": "name"}.get(str(key[0]))
    return {long_key: short} if long_key else {}
