"""The options that choose the test."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..errors import InputError

if TYPE_CHECKING:
    from ..deciding.decider import Decider
    from ..evidence.templates import Templates
    from ..model.file import Model
    from ..pixelmap.mapping import Mapping
    from ..sources.block import Sensor

# Each of these options means nothing without the one that it maps to.
_NEEDS = {
    "white_rate": "templates",
    "black_share": "templates",
    "dark_rate": "templates",
    "brightness": "templates",
    "false_alarms_per_frame": "background",
    "rule": "target",
    "mix": "target",
    "mix_priors": "mix",
    "mean_field": "mix",
    "gains": "target",
}
_CONFLICTS = [
    ("model", "templates"),
    ("target", "background"),
    ("target", "exposure_frames"),
]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class DeciderOptions:
    model: Annotated[str | None, Option(metavar="NAME", help="mnist, mnist-fast, cifar10 or an ONNX file.")] = None
    error: Annotated[float | None, Option(help="The share of answers that may be wrong, such as 0.01.")] = None
    time_cost: Annotated[
        float | None, Option(help="In place of --error: the cost of a unit of exposure, where a mistake costs 1.")
    ] = None
    exposure_frames: Annotated[
        int | None, Option(metavar="FRAMES", min=1, help="In place of --error: a fixed exposure.")
    ] = None
    priors: Annotated[Path | None, Option(help="A file that says how common each class is.")] = None
    costs: Annotated[Path | None, Option(help="A table of costs, with a row a truth and a column an answer.")] = None

    templates: Annotated[
        list[str] | None,
        Option(metavar="[LABEL=]PATH", help="In place of --model: reference images, rates or recordings. May repeat."),
    ] = None
    white_rate: Annotated[float | None, Option(help="Photons a frame in a reference image's white pixel.")] = None
    black_share: Annotated[float | None, Option(help="A black pixel's share of that. [default: 0.03]")] = None
    dark_rate: Annotated[float | None, Option(help="Photons a frame to add to every pixel of every template.")] = None
    brightness: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="The scene is brighter than its template by a factor in this range."),
    ] = None
    max_frames: Annotated[int | None, Option(min=1, help="The exposure limit of templates or a search.")] = None
    active: Annotated[bool, Option("--active", help="Switch off the pixels that no longer matter.")] = False

    background: Annotated[
        str | None,
        Option(metavar="RATE|PATH", help="Watch for scenes to appear on this: photons a pixel and frame, or a file."),
    ] = None
    false_alarms_per_frame: Annotated[
        float | None, Option(help="How often the background alone may raise an alarm. [default: 1e-07]")
    ] = None

    target: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Search a grid of locations for this class. May repeat.")
    ] = None
    rule: Annotated[str | None, Option(metavar="NAME", help="sprt, sprt-opt, hardmax or a-sprt. [default: sprt]")] = (
        None
    )
    mix: Annotated[
        list[str] | None, Option(metavar="LABEL=SHARE,...", help="The classes in one kind of scene. May repeat.")
    ] = None
    mix_priors: Annotated[
        str | None, Option(metavar="SHARE,...", help="How common each --mix is. [default: equally]")
    ] = None
    mean_field: Annotated[bool, Option("--mean-field", help="Search with the mean of the mixes.")] = False
    gains: Annotated[Path | None, Option(help="A .npy file of each location's brightness, (rows, columns).")] = None

    def build(self, sensor: "Sensor", mapping: "Mapping") -> "Decider":
        """The test for this sensor, which the caller then attaches."""
        self._check()
        evidence = self._evidence(sensor, mapping)
        if self.target:
            return self._search(evidence, sensor, mapping)
        classifier = self._classifier(evidence)
        if self.background is None:
            return classifier

        from ..deciding.references import read_background
        from ..deciding.watcher import Watcher

        background = read_background(self.background, sensor, mapping)
        return Watcher(classifier, background=background, **self._given("false_alarms_per_frame"))

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None and value is not False}

    def _check(self) -> None:
        for name, needed in _NEEDS.items():
            if self._given(name) and not self._given(needed):
                raise InputError(f"{_flag(name)} applies only with {_flag(needed)}.")
        for pair in _CONFLICTS:
            if len(self._given(*pair)) == 2:
                raise InputError(f"{_flag(pair[0])} and {_flag(pair[1])} do not go together. Leave one out.")
        for name in self._given("active", "max_frames"):
            if not self._given("templates", "target"):
                raise InputError(f"{_flag(name)} applies only with --templates or --target.")

    def _evidence(self, sensor: "Sensor", mapping: "Mapping") -> "Templates | Model":
        if self.templates:
            from ..deciding.references import read_references

            templates = read_references(self.templates, sensor, mapping, **self._given("white_rate", "black_share"))
            return templates if self.brightness is None else templates.at_brightness(self.brightness.split(","))
        if self.model is None:
            raise InputError("say what to look for, with --model (such as --model mnist) or --templates.")

        from ..model.file import load_model

        return load_model(self.model)

    def _stopping(self, labels: tuple[str, ...]) -> dict[str, Any]:
        from ..inputs.tables import read_costs, read_priors

        return {
            **self._given("error", "time_cost", "exposure_frames", "dark_rate", "max_frames", "active"),
            "priors": None if self.priors is None else read_priors(self.priors, labels),
            "costs": None if self.costs is None else read_costs(self.costs, labels),
        }

    def _classifier(self, evidence: "Templates | Model") -> "Decider":
        from ..evidence.templates import Templates

        if not isinstance(evidence, Templates):
            from ..deciding.classifier import Classifier

            return Classifier(evidence, **self._stopping(evidence.metadata.labels))

        from ..deciding.templates import TemplateClassifier

        return TemplateClassifier(evidence, **self._stopping(evidence.labels))

    def _search(self, evidence: "Templates | Model", sensor: "Sensor", mapping: "Mapping") -> "Decider":
        from ..deciding.references import mapped_shape
        from ..deciding.search import LABELS, Search
        from ..inputs.arrays import load_array

        (height, width, _), (rows, columns, _) = mapped_shape(sensor, mapping), evidence.input_shape
        if height % rows or width % columns:
            raise InputError(
                f"locations of {rows}x{columns} pixels do not tile the {height}x{width} picture. "
                "Choose a region that they do tile, with --roi and --bin."
            )
        return Search(
            evidence,
            target=self.target or (),
            grid=(height // rows, width // columns),
            mixes=None if self.mix is None else [_parse_mix(mix) for mix in self.mix],
            mix_priors=None if self.mix_priors is None else _parse_shares(self.mix_priors),
            gains=None if self.gains is None else load_array(self.gains),
            **self._given("rule", "mean_field"),
            **self._stopping(LABELS),
        )


def _parse_shares(text: str) -> list[float]:
    try:
        return [float(share) for share in text.split(",")]
    except ValueError:
        raise InputError(f"--mix-priors {text}: write one number for each --mix, such as 0.8,0.2.") from None


def _parse_mix(text: str) -> dict[str, float]:
    try:
        return {label.strip(): float(share) for label, share in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise InputError(f"--mix {text}: write it as LABEL=SHARE,LABEL=SHARE.") from None
