import json

from ..files import InputFile, run_file_tool
from ..options import AsJson, FileOptions, with_option_groups


@with_option_groups
def command(file: InputFile, options: FileOptions, as_json: AsJson = False) -> None:
    """Say what a file holds: its format, size, frames, photons and duration.

    Every photon is counted, inside a scan line or not. Time tags have frames only with --frame-period.

    Example: photonpipe info acq00001 --json
    """
    facts = run_file_tool("describe", file, options=options.given())
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    shape = [facts["height"], facts["width"], *([facts["channels"]] if facts["channels"] > 1 else [])]
    rows = [
        ("format", f"{facts['format']} ({facts['description']})"),
        ("sensor", f"{'x'.join(map(str, shape))}, {'binary' if facts['binary'] else 'counts'}"),
        ("frames", _shown(facts["frames"], "{:,}")),
        ("photons", _shown(facts["photons"], "{:,}")),
        ("frame period", _shown(facts["frame_period_s"], "{:.6g} s")),
        ("duration", _shown(facts["duration_s"], "{:.6g} s")),
        *((key.replace("_", " "), f"{facts[key]:,}") for key in ("trials", "lost_frames") if facts[key]),
        *facts["settings"].items(),
        *(("warning", warning) for warning in facts["warnings"]),
    ]
    for name, value in rows:
        # A file's own text could otherwise steer the terminal.
        print("".join(each if each.isprintable() else "?" for each in f"{name:<13} {value}"))


def _shown(value: float | None, form: str) -> str:
    return "not known without --frame-period" if value is None else form.format(value)
