"""photonpipe wrap"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..modelling import ModelOptions, progress_bars
from ..options import with_option_groups


@with_option_groups
def command(
    classifier: Annotated[Path, Argument(metavar="CLASSIFIER.onnx", help="Gives logits or probabilities of an image.")],
    data: Annotated[
        Path, Option(metavar="PATH", help="Labelled images that it was NOT trained on. Of two splits, the test one.")
    ],
    options: ModelOptions,
    white: Annotated[float, Option(help="The value of white before --mean and --std, such as 255.")] = 1.0,
    mean: Annotated[list[float] | None, Option(help="Subtracted from its input. Repeat it for each channel.")] = None,
    std: Annotated[list[float] | None, Option(help="Divides its input. Repeat it for each channel.")] = None,
) -> None:
    """Make an ordinary ONNX image classifier count photons, and certify its error rate. It needs no torch.

    Example: photonpipe wrap cnn.onnx --data unseen.npz --mean 0.13 --std 0.31 --out model.onnx
    """
    from ...model.file import model_path, parse_onnx
    from ...training.data import hold_out, read_images
    from ...training.wrapping import Scaling, Wrapper

    options.check(classifier, data)
    proto = parse_onnx(model_path(classifier).read_bytes(), str(classifier))
    images = read_images(data, "test", max_ppp=options.max_ppp, dark_share=options.dark_share)
    total = len(images.labels)
    certifying = min(10_000, total - total // 3)
    held_out, _ = hold_out(
        images, data, certifying=certifying, fitting=min(5000, total // 3), error=options.error, seed=options.seed
    )
    wrapper = Wrapper(proto, str(classifier), held_out, Scaling(white, tuple(mean or [0]), tuple(std or [1])))
    print(f"{classifier} errs on {wrapper.clean_error:.1%} of clean images.")
    with progress_bars() as bars:
        graph = wrapper.graph(bars.track)
    options.write(graph, options.certify(graph, held_out, "photonpipe wrap", scheduled=True), held_out)
