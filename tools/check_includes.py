"""Checks that each folder includes only those above it in the table of folders (see TABLE).

Usage: check_includes.py ROOT
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = "docs/internals/architecture.md"
TOPS = ("src", "ui")  # the compiler's include path
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(root: Path, file: Path) -> str:
    return "/".join(Path(os.path.relpath(file, root)).parts[:2])


def included_by(root: Path, file: Path) -> Iterator[tuple[int, Path]]:
    """The project's own files that it includes, each with its line's number."""
    places = [file.parent, *(root / top for top in TOPS), root]
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            found = [place / match[1] for place in places if (place / match[1]).is_file()]
            if found:
                yield number, found[0]


def breaches(root: Path) -> Iterator[str]:
    order = re.findall(r"^\| `((?:src|ui)/\w+)` \|", (root / TABLE).read_text(), re.MULTILINE)
    for file in sorted(file for top in TOPS for file in (root / top).rglob("*.[ch]")):
        name, folder = file.relative_to(root), folder_of(root, file)
        if folder not in order:
            yield f"{name}: {folder} is not in the table of folders in {TABLE}"
            continue
        for number, header in included_by(root, file):
            other = folder_of(root, header)
            if other not in order[: order.index(folder) + 1]:
                yield f"{name}:{number}: {folder} may not include {other}; see {TABLE}"


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path(sys.argv[1]))) or 0)
