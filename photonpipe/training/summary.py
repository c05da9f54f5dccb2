"""What a new model can promise, in words."""

import math
from pathlib import Path

from ..errors import ModelError
from ..model.metadata import Metadata
from ..stopping.choice import for_error
from .certifying import ROUND_ERRORS
from .guarantee import trials_needed
from .thresholds import exposure_for


def summarise(metadata: Metadata, path: Path, certifying: int) -> str:
    default = metadata.default_error
    lines = [
        f"Wrote {path}. It was certified on {certifying:,} examples, with 95% confidence.",
        " --error   mean photons   at a fixed exposure",
    ]
    for error in [default, *[each for each in ROUND_ERRORS if default < each < 0.5][:3]]:
        member = for_error(metadata, str(path), error)
        fixed = exposure_for(member.error, *zip(*metadata.fixed, strict=True))
        beside = f"{fixed:,.0f}" if math.isfinite(fixed) else "out of reach"
        lines.append(f"{error:8g} {member.mean_exposure:14,.0f} {beside:>21}{'   (default)' * (error == default)}")
    return "\n".join(lines)


def check_certified(metadata: Metadata, path: Path, error: float | None, certifying: int) -> None:
    """Say why an error rate that was asked for is out of reach."""
    best = metadata.family[0]
    if error is None or best.error_bound <= error:
        return
    needed = trials_needed(error, best.error)
    remedy = (
        f"Certifying that takes about {needed:,} held-out examples, not {certifying:,}: give more data"
        if needed and needed > certifying
        else "It needs more training, more data or more light"
    )
    raise ModelError(
        f"{path}: it was written, but certifies an error rate of {best.error_bound:.4f} at the least, not {error:g}. "
        f"At its best it errs on {best.error:.2%}. {remedy}."
    )
