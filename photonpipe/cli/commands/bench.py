from typing import Annotated

from typer import Option

from ..options import AsJson


def command(
    model: Annotated[str, Option(metavar="NAME", help="A model that takes 28x28 digits.")] = "mnist-fast",
    seconds: Annotated[float, Option(min=0.1, max=3600, help="How long each measurement of the loop lasts.")] = 5.0,
    as_json: AsJson = False,
) -> None:
    """Measure cost, latency and the highest frame rate held, beside dense ONNX Runtime and bare pyzmq.

    Leave the machine idle meanwhile.

    Example: photonpipe bench --model mnist --seconds 10
    """
    import sys

    import msgspec

    from ...benchmark.suite import run_suite

    # Plain lines, since an animated display would compete with what is being timed.
    figures = run_suite(model, seconds, lambda step: print(f"Measuring: {step}", file=sys.stderr))
    print(msgspec.json.format(msgspec.json.encode(figures)).decode() if as_json else figures)
