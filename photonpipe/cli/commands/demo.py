from dataclasses import replace

from ..deciders import DeciderOptions
from ..options import MappingOptions, RunOptions, SourceOptions, with_option_groups


@with_option_groups
def command(run: RunOptions, test: DeciderOptions, geometry: MappingOptions, options: SourceOptions) -> None:
    """Watch an emulated camera stream handwritten digits over ZeroMQ to a network that stops each exposure.

    Example: photonpipe demo --trials 500 --out run.h5
    """
    from ...stream.spawn import ServerProcess

    if test.model is None and not test.templates:
        test = replace(test, model="mnist")
    if run.view and run.trials is None:
        run = replace(run, trials=100_000)  # One pass is over before a browser has opened.
    print("Starting. The first run takes some seconds longer, to compile.", flush=True)
    with ServerProcess("emulator", **options.given()) as server:
        from ...stream.client import open_stream
        from ..running import run_in_terminal

        with open_stream(server.endpoint()) as source:
            sensor = source.sensor
            rate = f"{1 / (sensor.frame_period_s or 1):,.0f} frames a second"
            print(f"An emulated {sensor.height}x{sensor.width} sensor streams {rate} from another process.\n")
            run_in_terminal(source, "emulator", test, geometry, run)
