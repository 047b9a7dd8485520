"""Checks that only the folders of formats and containers test for a particular one.

Other code asks a row of Format or Container for the property that it depends on, so that a new
format needs a row and no more. It may still name a format to select it, with format_named("gguf").

Usage: check_format_tests.py ROOT
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from c_sources import line_at, sources

HOMES = ("src/formats", "src/container", "src/export/gguf", "src/export/hf", "src/export/comfyui")
ROW_DEFINITION = re.compile(r"\bconst (?:Format|Container) (\w+) = \{")
NAMED = r'(?:format|container)_named\(\s*"[\w-]+"\s*\)'
NAME_MEMBER = r"[\w.>()-]*(?:format|container)->name"
COMPARISON = r"\b\w*(?:str\w*cmp0?|str_equal|same_word)\("


def forbidden(rows: list[str], code: str) -> re.Pattern[str]:
    """A row's own symbol, or a comparison with a row that is named in place or by a variable."""
    variables = re.findall(rf"\*(\w+)\s*=\s*{NAMED}\s*[,;]", code)
    particular = "|".join([NAMED, *(rf"(?<![\w.>]){name}\b(?!->)" for name in variables)])
    return re.compile(
        "|".join(
            [
                *(rf"\b{row}\b" for row in rows),
                rf"[=!]=\s*(?:{particular})|(?:{particular})\s*[=!]=",
                rf'{COMPARISON}\s*(?:{NAME_MEMBER},\s*"|"[\w-]+",\s*{NAME_MEMBER})',
            ]
        )
    )


def breaches(root: Path) -> Iterator[str]:
    files = dict(sources(root))
    rows = [row for code in files.values() for row in ROW_DEFINITION.findall(code)]
    for path, code in files.items():
        if any(path.is_relative_to(home) for home in HOMES):
            continue
        for match in forbidden(rows, code).finditer(code):
            yield (
                f"{path}:{line_at(code, match.start())}: tests for a particular format or "
                "container; ask its row for a property, and add one if none gives the reason"
            )


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path(sys.argv[1]))) or 0)
