"""Checks that no two files define a type of the same name, even a private one.

A search for a type's name should find one meaning. `typedef struct Name Name;` only declares.

Usage: check_type_names.py ROOT
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from c_sources import line_at, sources

TAGGED_BODY = re.compile(r"\b(?:struct|union|enum)\s+(\w+)\s*\{")
DECLARATION = re.compile(r"\s+(?:struct|union)\s+(\w+)\s+\1\s*")
FUNCTION_POINTER = re.compile(r"\(\s*\*\s*(\w+)")


def outside_braces(code: str, start: int) -> str:
    """The statement from `start` to its semicolon, without what it has in braces."""
    kept, depth = "", 0
    for piece in re.finditer(r"[{};]|[^{};]+", code[start:]):
        if piece[0] == ";" and depth == 0:
            break
        depth += piece[0] == "{"
        kept += piece[0] if depth == 0 else " "
        depth -= piece[0] == "}"
    return kept


def typedef_names(statement: str) -> list[str]:
    statement = statement.split("__attribute__")[0]
    if pointer := FUNCTION_POINTER.search(statement):
        return [pointer[1]]
    declarators = re.sub(r"\[.*?\]|\(.*\)", "", statement, flags=re.S).split(",")
    return [re.findall(r"\w+", declarator)[-1] for declarator in declarators]


def definitions(code: str) -> Iterator[tuple[str, int]]:
    for body in TAGGED_BODY.finditer(code):
        yield body[1], body.start()
    for typedef in re.finditer(r"\btypedef\b", code):
        statement = outside_braces(code, typedef.end())
        if not DECLARATION.fullmatch(statement):
            yield from ((name, typedef.start()) for name in typedef_names(statement))


def breaches(root: Path) -> Iterator[str]:
    # One file may define a name under each branch of an #if.
    places: dict[str, dict[Path, int]] = defaultdict(dict)
    for path, code in sources(root):
        for name, offset in definitions(code):
            places[name].setdefault(path, line_at(code, offset))
    for name, lines in sorted(places.items()):
        first, *others = (f"{path}:{line}" for path, line in lines.items())
        if others:
            yield f"{first}: the type {name} is also defined at {', '.join(others)}; rename one"


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path(sys.argv[1]))) or 0)
