"""Prints a benchmark's table a row at a time, and remembers whether a target was missed."""


class Report:
    def __init__(self, title: str, *headings: str) -> None:
        self.missed = False
        self._widths = [max(len(heading), 8) for heading in headings]
        print(f"\n{title}")
        self._print(headings, "")

    def row(self, *cells: str, met: bool | None = None) -> None:
        """`met` is None for a row that has no target."""
        self.missed |= met is False
        self._print(cells, {None: "", True: "ok", False: "MISSED"}[met])

    def _print(self, cells: tuple[str, ...], verdict: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self._widths, strict=True)]
        print("  ".join([*padded, verdict]).rstrip(), flush=True)
