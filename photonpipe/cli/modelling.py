"""What `train` and `wrap` share: their options, their progress bars and how they end."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import InputError
from .options import Overwrite

if TYPE_CHECKING:
    from onnx import ModelProto
    from rich.progress import Progress

    from ..model.metadata import Metadata
    from ..training.data import HeldOut


@dataclass(frozen=True)
class ModelOptions:
    out: Annotated[Path, Option(metavar="MODEL.onnx", help="The file to write.")]
    error: Annotated[
        float | None, Option(help="The error rate to certify, and the model's default. [default: a low round one]")
    ] = None
    max_ppp: Annotated[
        float, Option(help="The mean exposure that forces an answer, in photons a white pixel of the images.")
    ] = 220.0
    dark_share: Annotated[float, Option(help="A black pixel's rate on your sensor, as a share of white's.")] = 0.03
    seed: Annotated[int, Option(min=0, max=1 << 32, help="Seeds the weights, the photons and what is held out.")] = 0
    credit: Annotated[str, Option(metavar="TEXT", help="Who made the data. It is stored in the model.")] = ""
    overwrite: Overwrite = False

    def check(self, *inputs: Path) -> None:
        from ..log.store import check_output
        from ..stopping.goal import check_range

        check_range("error rate", self.error, 1e-6, 0.9)
        check_range("--max-ppp", self.max_ppp, 1e-6, 1e6)
        check_range("--dark-share", self.dark_share, 1e-6, 0.99)
        check_output(self.out, overwrite=self.overwrite)
        if any(path.resolve() == self.out.resolve() for path in inputs):
            raise InputError(f"{self.out}: is one of the inputs. Choose another name for --out.")

    def certify(self, proto: "ModelProto", held_out: "HeldOut", how: str, *, scheduled: bool) -> "Metadata":
        from ..training.certifying import certify

        counts = len(held_out.fitting), len(held_out.certifying)
        notes = {"made": how, "held_out": "{} fit the thresholds, and {} certify them".format(*counts)}
        notes |= {"credit": self.credit} if self.credit else {}
        with progress_bars() as bars:
            return certify(proto, held_out, scheduled=scheduled, error=self.error, notes=notes, track=bars.track)

    def write(self, proto: "ModelProto", metadata: "Metadata", held_out: "HeldOut") -> None:
        """Write the model and say what it can do. If that is less than was asked, it is kept all the same."""
        from ..log.store import write_whole
        from ..training.summary import check_certified, summarise

        write_whole(self.out, proto.SerializeToString(), overwrite=self.overwrite)
        print(summarise(metadata, self.out, len(held_out.certifying)))
        check_certified(metadata, self.out, self.error, len(held_out.certifying))


def progress_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True))
