"""Draws docs/reference/curve.png: size against KL divergence, ours beside llama-quantize's."""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from bench import inputs
from bench.kld import Judge, peer_file
from support.programs import ROOT, quantplan

PRESETS = ["Q2_K", "IQ4_XS", "Q3_K_M", "Q4_K_M", "Q5_K_M"]
MEGABYTES = [80, 91, 112]
METHODS = ["imatrix", "best"]

Point = tuple[float, float]


def score(judge: Judge, model: Path) -> Point:
    point = model.stat().st_size / 1e6, judge.divergence(model)
    print(f"{model.stem}: {point[0]:.1f} MB, {point[1]:.4f}", flush=True)
    return point


def our_point(judge: Judge, method: str, megabytes: int, samples: int) -> Point:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / f"{method}.gguf"
        flags = ["--size", megabytes * 10**6, "--method", method, "--samples", samples]
        quantplan("run", inputs.bf16_gguf(judge.size), *flags, "-o", output)
        return score(judge, output)


def draw(title: str, presets: dict[str, Point], ours: dict[str, list[Point]], path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    lines = {"llama-quantize with an importance matrix": sorted(presets.values())}
    lines |= {f"quantplan --size --method {method}": points for method, points in ours.items()}
    for (label, points), marker in zip(lines.items(), "s^o", strict=True):
        axes.plot(*zip(*points, strict=True), marker=marker, label=label)
    for preset, point in presets.items():
        axes.annotate(preset, point, (5, 4), textcoords="offset points", fontsize=8)
    axes.set(title=title, xlabel="Size, MB", ylabel="KL divergence", yscale="log")
    axes.set_yticks([0.005, 0.01, 0.02, 0.05, 0.1, 0.2])
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(x=0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=32, help="that our files calibrate on")
    options = parser.parse_args()
    judge = Judge("135M", inputs.wikipedia("evaluation"), 8, 2)
    matrix = inputs.importance_matrix(judge.size, 64, judge.threads)
    presets = {p: score(judge, peer_file(judge.size, p, matrix, judge.threads)) for p in PRESETS}
    ours = {
        method: [our_point(judge, method, size, options.samples) for size in MEGABYTES]
        for method in METHODS
    }
    draw(
        "SmolLM2-135M-Instruct on Wikipedia text", presets, ours, ROOT / "docs/reference/curve.png"
    )


if __name__ == "__main__":
    main()
