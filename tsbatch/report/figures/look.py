"""Holds what a user may choose about the figure files: a style, a width and the arms."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tsbatch.arms import label_of
from tsbatch.errors import InputError, did_you_mean
from tsbatch.report.figures.chart import Chart
from tsbatch.store.files import read_json, write_json
from tsbatch.store.results import update_index
from tsbatch.store.run import Run

NARROWEST, WIDEST = 2.0, 20.0
"""The bounds on a figure's width, in inches."""
LOOK = "look.json"
"""The file in results/ that holds the options of the last `tsbatch report`."""
_BEARS_ON_FILES = re.compile(
    r"(axes|figure|font|grid|legend|lines|mathtext|patch|pdf|savefig|text|[xy]tick)\."
)
_OWN_STYLE = Path(__file__).with_name("paper.mplstyle")


@dataclass(frozen=True)
class Look:
    """A look says how figure files are drawn. It is plain data, so that a job on another node can read it."""

    style: Mapping[str, Any] = field(default_factory=dict)
    """The matplotlib settings that are laid over ours."""
    width: float | None = None
    """In inches. None leaves it to the style."""
    arms: Sequence[str] = ()
    """The arms and mixes to draw, where a figure has a series for each. Empty means all."""

    def narrowed(self, chart: Chart) -> Chart:
        """Leave out the series of other arms. A chart that has none of the chosen arms stays whole."""
        if not any(series.arm in self.arms for series in chart.series):
            return chart
        return replace(chart, series=[s for s in chart.series if not s.arm or s.arm in self.arms])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let matplotlib use this look's settings, and none of the user's matplotlibrc."""
        import matplotlib.style

        # Names are text, so that a dollar sign in one starts no formula.
        settings: Any = {**self.style, "text.parse_math": False}
        with matplotlib.style.context(["default", _OWN_STYLE]), matplotlib.rc_context(settings):
            yield


def read_look(run: Run) -> Look:
    """Return the look that the run's figures were last asked to have."""
    saved = read_json(run.results / LOOK) or {}
    return Look(saved.get("style", {}), saved.get("width"), tuple(saved.get("arms", ())))


@contextmanager
def trying_look(run: Run, look: Look) -> Iterator[None]:
    """Record a look for the job that writes the report. If the block raises, the earlier look holds again."""
    earlier = read_look(run)
    if look != earlier:
        update_index(run, report=None)
        write_json(run.results / LOOK, asdict(look))
    try:
        yield
    except BaseException:
        if look != earlier:
            write_json(run.results / LOOK, asdict(earlier))
        raise


def choose_look(
    style: str | None, width: float | None, arms: Sequence[str | float], known_arms: Sequence[str]
) -> Look:
    """Check a user's choices. `style` is the name of a matplotlib style, or the path of a style file."""
    if width is not None and not NARROWEST <= width <= WIDEST:
        raise InputError(f"The width is {width:g}. Give it in inches, from {NARROWEST:g} to {WIDEST:g}.")
    settings = _read_style(style) if style else {}
    return Look(settings, width, tuple(_known_arm(str(arm).strip(), known_arms) for arm in arms))


def _known_arm(given: str, known: Sequence[str]) -> str:
    if (label := given if given in known else label_of(given)) not in known:
        raise InputError(f"This run has no arm '{given}'. {did_you_mean(given, known)}")
    return label


def _read_style(name: str) -> dict[str, Any]:
    """Read a style's settings, as values that JSON can hold and that matplotlib reads back."""
    import matplotlib.style

    path = Path(name).expanduser()
    if name == "default":
        settings = {**matplotlib.rcParamsDefault, "pdf.fonttype": 42}
    elif name in matplotlib.style.library:
        settings = dict(matplotlib.style.library[name])
    elif path.is_file():
        try:
            settings = dict(
                matplotlib.rc_params_from_file(path, fail_on_error=True, use_default_template=False)
            )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{path} is not a matplotlib style: {error}") from None
        if not settings:
            raise InputError(f"{path} is not a matplotlib style: it has no line such as `font.size: 9`.")
    else:
        raise InputError(
            f"The style '{name}' is neither a file nor one of matplotlib's. "
            f"{did_you_mean(name, matplotlib.style.available)}"
        )
    return {key: _plain(value) for key, value in sorted(settings.items()) if _BEARS_ON_FILES.match(key)}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, str):  # it may be a member of an enum
        return getattr(value, "value", value)
    return value if value is None or isinstance(value, int | float) else str(value)
