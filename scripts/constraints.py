"""Write constraints.txt: what tsbatch[torch,dev] needs, at the versions that this Python has."""

import sys
import tomllib
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

CHECKOUT = Path(__file__).parents[1]
HEADER = """\
# The tested versions of tsbatch[torch,dev], on Python {}.{}. `make constraints` writes this file.
# Not for tsbatch[vllm]: vLLM fixes versions of its own.
"""


def installed_versions(wanted: list[str]) -> dict[str, str]:
    """Of the requirements and all that they need in turn, without a local suffix such as +cpu."""
    versions, seen = {}, set()
    waiting = [Requirement(text) for text in wanted]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        package = distribution(name)
        versions[name] = Version(package.version).public
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, package.requires or ())
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return versions


def main() -> None:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    try:
        versions = installed_versions(project["dependencies"] + extras["torch"] + extras["dev"])
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed in {sys.prefix}. Run `make dev` first.")
    lines = "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
    (CHECKOUT / "constraints.txt").write_text(HEADER.format(*sys.version_info) + lines)


if __name__ == "__main__":
    main()
