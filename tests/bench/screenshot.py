"""Pictures of the planner on a real model, as tmux shows it.

With no arguments it remakes the README's picture. --all DIR pictures every screen instead, small
and large, on dark and on light.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pyte
from PIL import Image, ImageDraw, ImageFont

from support.programs import ROOT, real_model
from support.terminal import Terminal

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 9, 19, 15, 10
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


@dataclass(frozen=True)
class Theme:
    name: str
    ink: str
    paper: str


DARK, LIGHT = Theme("dark", "#d8d8d8", "#16181d"), Theme("light", "#202020", "#ffffff")


def font(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(next(Path("/usr/share/fonts").rglob(name)), FONT_SIZE)


def colour(name: str, default: str) -> str:
    """pyte gives a name for the first 16 colours, and six hexadecimal digits for the rest."""
    if name == "default":
        return default
    return f"#{name}" if set(name) <= set("0123456789abcdef") else name


def draw_shape(canvas: ImageDraw.ImageDraw, glyph: str, x: int, y: int, ink: str) -> bool:
    """Terminals draw blocks and Braille themselves, so that they fill the cell exactly."""
    right, bottom = x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1
    if "▁" <= glyph <= "█":
        height = round(CELL_HEIGHT * (ord(glyph) - ord("▁") + 1) / 8)
        canvas.rectangle((x, bottom - height + 1, right, bottom), ink)
    elif "▉" <= glyph <= "▏":
        width = round(CELL_WIDTH * (ord("▏") - ord(glyph) + 1) / 8)
        canvas.rectangle((x, y, x + width - 1, bottom), ink)
    elif "\u2800" <= glyph <= "\u28ff":
        for bit, (across, down) in enumerate(BRAILLE_DOTS):
            left, top = x + 1 + across * CELL_WIDTH // 2, y + 1 + down * CELL_HEIGHT // 4
            if ord(glyph) >> bit & 1:
                canvas.rectangle((left, top, left + 1, top + 1), ink)
    else:
        return False
    return True


def picture(terminal: Terminal, theme: Theme) -> Image.Image:
    width, height = int(terminal.ask("pane_width")), int(terminal.ask("pane_height"))
    screen = pyte.Screen(width, height)
    pyte.Stream(screen).feed(terminal.screen(colours=True).rstrip("\n").replace("\n", "\r\n"))
    size = (width * CELL_WIDTH + 2 * MARGIN, height * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, theme.paper)
    canvas = ImageDraw.Draw(image)
    fonts = {False: font("DejaVuSansMono.ttf"), True: font("DejaVuSansMono-Bold.ttf")}
    for row in range(height):
        for column in range(width):
            cell = screen.buffer[row][column]
            ink, paper = colour(cell.fg, theme.ink), colour(cell.bg, theme.paper)
            if cell.reverse:
                ink, paper = paper, ink
            x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            canvas.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), paper)
            if not draw_shape(canvas, cell.data, x, y, ink):
                canvas.text((x, y), cell.data, ink, fonts[cell.bold])
            if cell.underscore:
                canvas.line((x, y + CELL_HEIGHT - 2, x + CELL_WIDTH, y + CELL_HEIGHT - 2), ink)
    return image


def hold_still(terminal: Terminal) -> None:
    terminal.settle()
    before = None
    while before != (now := terminal.screen(colours=True)):
        before = now
        time.sleep(1)


def open_with_edits(terminal: Terminal) -> None:
    model = real_model(MODEL)
    (terminal.folder / model.name).symlink_to(model)
    terminal.start(model.name)
    terminal.wait_for("Mixed ratio")
    terminal.press("/", *"down_proj", "Enter", "Space", "+", "+", "+", "+", *["Up"] * 6)


def picture_everything(terminal: Terminal, folder: Path) -> None:
    views = {
        "layers": ["1"],
        "types": ["t"],
        "tradeoffs": ["q", "2"],
        "map": ["3"],
        "map-types": ["v"],
        "settings": ["v", "v", "4"],
        "manifest": ["5"],
        "help": ["?"],
        "run": ["q", "r"],
        "picker": ["C-c", "o", "y"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for width, height in (80, 24), (160, 48):
        terminal.resize(width, height)
        for name, keys in views.items():
            terminal.press(*keys)
            hold_still(terminal)
            for theme in DARK, LIGHT:
                picture(terminal, theme).save(folder / f"{name}-{width}x{height}-{theme.name}.png")
        terminal.press("C-c")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="DIR")
    everything = parser.parse_args().all
    with tempfile.TemporaryDirectory() as folder, Terminal(Path(folder), 104, 30) as terminal:
        open_with_edits(terminal)
        if everything:
            picture_everything(terminal, everything)
        else:
            hold_still(terminal)
            picture(terminal, DARK).save(ROOT / "docs/guide/planner.png", optimize=True)


if __name__ == "__main__":
    main()
