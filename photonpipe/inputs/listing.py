"""A folder's contents as its owner sees them."""

import re
from pathlib import Path


def visible_entries(folder: Path) -> list[Path]:
    """In natural order, and without what operating systems leave behind, such as macOS's `._` files."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts 9 before 10, whatever the case."""
    parts = re.findall(r"([^0-9]*)([0-9]{0,99})", name.casefold())
    return [(text, int(digits or -1)) for text, digits in parts] + [(name, 0)]
