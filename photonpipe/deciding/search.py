"""Is a target anywhere in a grid of locations, and where?"""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..evidence.mixes import MixesLike, make_shares
from ..evidence.templates import TemplatesLike, as_rates, make_templates
from ..inputs.tables import class_indices
from ..kernels import F64, U16, U32, Bools
from ..limits import MAX_PIXELS
from ..model.file import Model, load_model
from ..pixelmap.mapping import PixelMap
from ..sources.block import Sensor, Shape
from ..stopping.boundaries import RULES, Setting, boundary, fit_rule
from ..stopping.goal import make_goal
from ..stopping.lighting import open_locations
from ..stopping.rule import make_rule, posterior, weigh
from .gated import GatedDecider
from .local_templates import LocalTemplates
from .locations import ABSENT, EXHAUSTED, GO_ON, PRESENT, Grid, LocalEvidence, crossing

LABELS = ("absent", "present")
MAX_LOCATIONS = 1 << 16


class Search(GatedDecider):
    """Decides between "absent" and "present". At most one location holds a `target`, and the others hold distractors.

    `evidence` describes one location: templates as `from_templates` takes them, or a model's name or path.
    `target` names one or more of its classes, and the rest are the distractors. `grid` is (rows, columns).
    Each of the `mixes` gives the classes' shares in one kind of scene, and `mean_field` replaces them by their mean.
    `gains` is each location's brightness. `priors` and `costs` are those of "absent" and "present".
    A `rule` other than "sprt" is defined by a risk, so it needs a `time_cost`.
    With `active`, the search asks the source to switch off the pixels and locations that no longer matter.
    """

    labels = LABELS
    nothing_truth = ABSENT

    def __init__(
        self,
        evidence: TemplatesLike | Model | str | os.PathLike[str],
        *,
        target: str | int | Sequence[str | int],
        grid: tuple[int, int],
        labels: Sequence[str] | None = None,
        mixes: MixesLike | None = None,
        mix_priors: ArrayLike | None = None,
        mean_field: bool = False,
        gains: ArrayLike | None = None,
        rule: str = "sprt",
        error: float | None = None,
        time_cost: float | None = None,
        priors: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        brightness: Sequence[float] | None = None,
        dark_rate: float = 0.0,
        binary: bool | None = None,
        active: bool = False,
        max_frames: int | None = None,
    ) -> None:
        if isinstance(evidence, str | os.PathLike):
            evidence = load_model(evidence)
        if isinstance(evidence, Model):
            names = evidence.metadata.labels + ("nothing",) * evidence.metadata.has_nothing
        else:
            evidence = make_templates(evidence, labels).at_brightness(brightness)
            names = evidence.labels
        self.grid = _checked_grid(grid, evidence.input_shape)
        targets = class_indices([str(name) for name in np.atleast_1d(np.asarray(target))], names, "the target")
        self._targets, is_target = [names[index] for index in targets], np.isin(np.arange(len(names)), targets)
        if is_target.all() or not is_target.any():
            raise InputError(f"a search needs some of the classes ({', '.join(names[:20])}) as targets, but not all.")
        self._shares = make_shares(names, is_target, mixes, mix_priors, mean_field=mean_field)

        self._local: LocalEvidence
        if not isinstance(evidence, Model):
            self._local = LocalTemplates(evidence, self._shares, self.grid, _checked_gains(gains, self.grid), dark_rate)
        elif dark_rate or any(option is not None for option in (labels, gains, brightness)):
            raise InputError("labels, gains, a brightness and a dark rate apply to templates, and not to a network.")
        else:
            from .local_network import LocalNetwork  # ONNX Runtime is slow to import.

            self._local = LocalNetwork(evidence, self._shares, self.grid)

        self.goal = make_goal(error, time_cost, None, self._local.frame_limit if max_frames is None else max_frames)
        self.rule, self.active, self._rule_name = make_rule(2, priors, costs), bool(active), rule
        self._is_mean_field = mean_field and mixes is not None
        self._check_rule()
        self._attach_own(self.grid.input_shape, False if isinstance(evidence, Model) else binary)

    def _check_rule(self) -> None:
        if self._rule_name not in RULES:
            raise InputError(f"there is no search rule {self._rule_name!r}. There are: {', '.join(RULES)}.")
        if self._rule_name != "sprt" and self.goal.time_cost is None:
            raise InputError(
                f"{self._rule_name} bounds no error rate. Give it a cost of time (--time-cost), or use sprt."
            )
        if not np.isfinite(self.rule.log_priors).all() or np.count_nonzero(self.rule.costs) == 1:
            raise InputError("a search needs both priors, and the costs of both mistakes, to be above zero.")

    @property
    def log_ratios(self) -> F64:
        """Each location's log likelihood ratio of holding the target so far, as (rows, columns)."""
        return self._local.log_ratios.reshape(self.grid.rows, self.grid.columns).copy()

    def truths(self, sensor: Sensor) -> list[int]:
        """A source labels its scenes as absent or present, or by the class of the one thing in them."""
        names = set(sensor.class_names)
        if names <= {"0", "1"} or names.isdisjoint(self._targets):
            return super().truths(sensor)
        return [int(name in self._targets) for name in sensor.class_names]

    def evidence(self) -> tuple[F64, float]:
        scores = self._log_scores() + self.rule.log_priors
        return scores - np.logaddexp.reduce(scores), float(self._settings[PRESENT].thresholds.max())

    def describe(self) -> dict[str, Any]:
        is_exact = self._local.exact and not self._is_mean_field
        return {
            "kind": "search",
            "certified": is_exact and self.goal.error is not None and not self.rule.costs.size,
            **super().describe(),
            **self._local.describe(),
            "targets": self._targets,
            "grid": [self.grid.rows, self.grid.columns],
            "mixes": {name: part.tolist() for name, part in self._shares._asdict().items()},
            "rule": self._rule_name,
            "sharpness": [setting.sharpness for setting in self._settings],
            "thresholds": [float(setting.thresholds.max()) for setting in self._settings],
        }

    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        super()._prepare(sensor, pixel_map)
        count = self.grid.locations
        surfaces = np.zeros((2, 2, count))
        self._local.prepare(sensor, pixel_map, surfaces)
        self.guard = self._local.guard(sensor, pixel_map, active=self.active)
        self.nats_per_frame = float(self._local.drifts.max())
        if self.goal.time_cost is None:
            self._settings = (Setting(1.0, np.full(count, self.goal.log_odds(self.nats_per_frame))),) * 2
        else:
            self._settings = fit_rule(self._rule_name, self._local.drifts, 1 / self.goal.time_cost)[::-1]
        prior_log_odds = self.rule.log_priors[PRESENT] - self.rule.log_priors[ABSENT]
        for side, sign in (ABSENT, -1), (PRESENT, 1):
            sharpness, thresholds = self._settings[side]
            shift = prior_log_odds - sign * self._caution(side, thresholds.max())
            surfaces[side] = boundary(sharpness, sign * thresholds, shift)
        if self._rule_name == "hardmax" and crossing(surfaces, np.zeros(count)) != GO_ON:
            raise InputError(f"among {count} locations, hardmax would answer before any light. Lower the cost of time.")
        slopes, offsets = surfaces[ABSENT]
        self._cleared = -(math.log(count) + offsets) / slopes
        self._outcome = GO_ON
        self._answer()

    def _caution(self, answer: int, threshold: float) -> float:
        """The further log odds that this answer needs, for its expected cost to be as low as with even costs."""
        if not self.rule.costs.size:
            return 0.0
        own, other = self.rule.costs[1 - answer, answer], self.rule.costs[answer, 1 - answer]
        return math.log(max(own * (1 + math.exp(threshold)) - 1, own / other)) - threshold

    def _restart(self) -> None:
        self._local.clear()
        self._outcome = GO_ON
        super()._restart()

    def _take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, bool]:
        end, photons, self._outcome = self._local.take(offsets, pixels, counts, start, stop)
        return end, photons, self._outcome != GO_ON

    def _is_exhausted(self) -> bool:
        return self._outcome == EXHAUSTED

    def _log_scores(self) -> F64:
        log_ratios = self._local.log_ratios
        return np.array([0, np.logaddexp.reduce(log_ratios) - math.log(len(log_ratios))])

    def _answer(self) -> tuple[int, float, int | None]:
        scores = self._log_scores()
        label = self._outcome if self._outcome in (ABSENT, PRESENT) else weigh(self.rule, scores)[0]
        location = int(self._local.log_ratios.argmax()) if label == PRESENT else None
        return label, posterior(self.rule, scores, label), location

    def _use(self, pixels: Bools) -> None:
        self._local.use(pixels)

    def _worth_lighting(self) -> Bools:
        local = self._local
        return open_locations(local.log_ratios, self._cleared)[local.pixel_locations] & local.informative


def _checked_grid(grid: tuple[int, int], tile: Shape) -> Grid:
    try:
        rows, columns = map(operator.index, grid)
    except (TypeError, ValueError):
        rows = columns = 0
    if min(rows, columns) < 1 or rows * columns > min(MAX_LOCATIONS, MAX_PIXELS // math.prod(tile)):
        raise InputError(
            f"a grid is (rows, columns), up to {MAX_LOCATIONS:,} locations and {MAX_PIXELS:,} pixels, not {grid}."
        )
    return Grid(rows, columns, tile)


def _checked_gains(gains: ArrayLike | None, grid: Grid) -> F64:
    values = np.ones((grid.rows, grid.columns)) if gains is None else as_rates(gains, "the gains")
    if values.shape != (grid.rows, grid.columns) or values.min() < 1e-6:
        raise InputError(f"the gains must be above zero, with the grid's shape, {grid.rows, grid.columns}.")
    return values.ravel()
