from ..deciders import DeciderOptions
from ..options import MappingOptions, RunOptions, SourceName, SourceOptions, with_option_groups


@with_option_groups
def command(
    source: SourceName, test: DeciderOptions, run: RunOptions, geometry: MappingOptions, options: SourceOptions
) -> None:
    """Decide on a camera, the emulator or a stream, and stop each exposure.

    Example: photonpipe attach emulator --model mnist --error 0.01 --trials 100 --out run.h5
    """
    from ..running import run_in_terminal

    with options.open(source) as opened:
        run_in_terminal(opened, source, test, geometry, run)
