"""photonpipe view"""

from collections import deque
from dataclasses import asdict, replace
from typing import Annotated

from typer import Argument, Option

from ..deciders import DeciderOptions
from ..options import MappingOptions, SourceOptions, with_option_groups


@with_option_groups
def command(
    *,
    endpoint: Annotated[str, Argument(metavar="ENDPOINT", help="Where a run has its --view-feed, or any source.")],
    port: Annotated[int, Option(min=0, max=65535, help="The page's port on this machine. 0 is any free one.")] = 0,
    test: DeciderOptions,
    geometry: MappingOptions,
    options: SourceOptions,
) -> None:
    """Serve the live page until Ctrl-C.

    At the endpoint of a --view-feed, it follows one run after another. Given a sensor's server or any other source, it
    runs the test (by default the model mnist) on that and keeps no log, which suits aligning optics.

    Example: photonpipe view tcp://127.0.0.1:5571
    """
    import sys
    import threading
    from contextlib import closing
    from tempfile import TemporaryDirectory

    from ...stream.endpoints import is_local
    from ...view.server import PageServer

    if endpoint.startswith(("tcp://", "ipc://")) and is_local(endpoint) and options.key is None:
        with PageServer(port) as server:
            print(f"Live view: {server.url}", file=sys.stderr, flush=True)
            server.relay(endpoint, threading.Event())
        port = server.port  # A sensor's server listens there. Any open page carries on at the same address.

    from ...pipeline.records import ENDLESS
    from ...pipeline.run import run
    from ...pixelmap.mapping import Mapping, with_defaults
    from ...view.process import PageProcess

    if test.model is None and not test.templates:
        test = replace(test, model="mnist")
    if options.paced is None and "://" not in endpoint:
        options = replace(options, paced=True)
    with options.open(endpoint) as source, TemporaryDirectory() as folder:
        decider = test.build(source.sensor, with_defaults(Mapping(**asdict(geometry)), source.mapping))
        decisions = run(source, decider, trials=ENDLESS, view=(feed := f"ipc://{folder}/feed"), **asdict(geometry))
        with closing(PageProcess(feed, port)):
            deque(decisions, maxlen=0)
