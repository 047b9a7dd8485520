"""The product's C files as text, for the checks that search them."""

import re
from collections.abc import Iterator
from pathlib import Path

TOPS = ("src", "ui")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)


def blank(match: re.Match[str]) -> str:
    """Keeps a literal only if it is one word, such as a format's name, and keeps line breaks."""
    return match[0] if re.fullmatch(r'"[\w-]*"', match[0]) else re.sub(r"[^\n]", " ", match[0])


def sources(root: Path) -> Iterator[tuple[Path, str]]:
    """Each file's path from the root, and its code without comments or sentences."""
    for file in sorted(file for top in TOPS for file in (root / top).rglob("*.[ch]")):
        yield file.relative_to(root), COMMENT_OR_LITERAL.sub(blank, file.read_text())


def line_at(code: str, offset: int) -> int:
    return code.count("\n", 0, offset) + 1
