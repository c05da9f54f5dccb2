"""How plots look, and the few marks that they share."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from numpy.typing import ArrayLike

from ..log.curve import error_interval
from ..log.summary import format_time

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#333333"
BLUE, RED, GREY = COLOURS[0], COLOURS[1], "#6b7480"
EXPOSURE_LABELS = {"exposure_ppp": "PPP", "exposure_s": "time", "photons": "photons", "frames": "frames"}

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#b8bfc8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#e9ecf0",
    "legend.fontsize": 8.5,
    "legend.edgecolor": "none",
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "photonpipe",
    "text.parse_math": False,  # A dollar sign in a class's name is a dollar sign.
    "xtick.color": "#444b55",
    "ytick.color": "#444b55",
}


@dataclass(frozen=True)
class Plot:
    name: str
    """Safe as a file's name."""
    title: str
    caption: str
    draw: Callable[[Axes], None]
    wide: bool = False

    def draw_on(self, axes: Axes) -> None:
        axes.set_title(self.title)
        self.draw(axes)

    def images(self, *formats: str) -> list[bytes]:
        with styled():
            figure = ShownFigure((10.4, 4.6) if self.wide else (5.1, 3.9), layout="constrained")
            self.draw_on(figure.add_subplot())
        return [figure.image(format) for format in formats]


class ShownFigure(Figure):
    """A figure that a notebook shows without pyplot, which would keep it alive and might open a window."""

    def image(self, format: str) -> bytes:
        image = io.BytesIO()
        with styled():
            self.savefig(image, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        return self.image("png")


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A browser has the fonts that matplotlib lacks.
        yield


def printable(text: str, most: int = 300) -> str:
    """A user's text with its control characters spelled out, cut in the middle if it is too long."""
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 6, fractional=False, trim='-')}%"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def exposure_text(column: str) -> Callable[[float], str]:
    return format_time if column == "exposure_s" else number


def round_ticks(axis: Axis, low: float, high: float, text: Callable[[float], str], *, zero: bool = False) -> None:
    """Ticks at round values of a logarithmic axis, as many as there is room for."""
    decades = np.log10(high / low)
    steps = (1,) if decades > 4 else (1, 3) if decades > 2.5 else (1, 2, 5) if decades > 1.1 else (1, 1.5, 2, 3, 5, 7)
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1, 1 + decades // 8)
    ticks = [tick for tick in np.outer(powers, steps).ravel() if low * 0.999 <= tick <= high * 1.001]
    axis.set_major_locator(FixedLocator([0] * zero + ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))


def log_axis(axes: Axes, which: str, values: ArrayLike, text: Callable[[float], str]) -> None:
    """A logarithmic axis that holds these values. Any at zero or below fall off its end."""
    shown = np.asarray(values, float)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    low, high = (shown.min() / 1.3, shown.max() * 1.3) if len(shown) else (0.5, 2)
    axes.set(**{f"{which}lim": (low, high)})
    axes.set(**{f"{which}scale": "log"})
    round_ticks(getattr(axes, f"{which}axis"), low, high, text)


def share_axis(axes: Axes, which: str, shares: ArrayLike, text: Callable[[float], str] = percent) -> None:
    """Logarithmic, with a short linear stretch down to zero if some share is zero."""
    shown = np.asarray(shares, float)
    positive = shown[shown > 0]
    if len(positive) and not (shown == 0).any():
        log_axis(axes, which, positive, text)
        getattr(axes, f"set_{which}lim")(None, min(positive.max() * 1.3, 1.05))
        return
    least, most = 10 ** np.floor(np.log10(positive.min(initial=0.1))), min(positive.max(initial=1e-12) * 1.3, 1.05)
    most = max(most, least)
    getattr(axes, f"set_{which}scale")("symlog", linthresh=least, linscale=0.3)
    axes.set(**{f"{which}lim": (-0.2 * least, most)})
    round_ticks(getattr(axes, f"{which}axis"), least, most, text, zero=True)


def error_band(axes: Axes, x: ArrayLike, errors: ArrayLike, trials: ArrayLike, **line: Any) -> list[float]:
    """Error rates with their 95% intervals. Gives the shares that the axis must hold."""
    rate, (low, high) = np.divide(errors, trials), error_interval(errors, trials)
    line = {"marker": "o", "color": BLUE} | line
    (drawn,) = axes.plot(x, rate, **line)
    if len(rate) > 1:
        axes.fill_between(np.asarray(x), low, high, color=drawn.get_color(), alpha=0.13, linewidth=0)
    if drawn.get_marker():
        axes.vlines(x, low, high, color=drawn.get_color(), linewidth=1, alpha=0.6 if len(rate) > 1 else 1)
    return [*rate, *low[np.greater(errors, 2)], *high]


def legend(axes: Axes, **options: Any) -> None:
    """Unlike matplotlib's own, it keeps a name that begins with an underscore."""
    lines = [line for line in axes.get_lines() if not str(line.get_label()).startswith("_child")]
    if 0 < len(lines) <= 24:
        axes.legend(lines, [f"\u200b{printable(str(line.get_label()), 64)}" for line in lines], **options)
