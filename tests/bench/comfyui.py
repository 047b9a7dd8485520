"""ComfyUI's types beside comfy-kitchen's CPU encoder, and the memory for a large checkpoint."""

import argparse
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import inputs
from bench.report import Report
from bench.speed import MAX_RESIDENT_MIB, measure
from support.comfyui import PREFIX, hollow_checkpoint
from support.programs import QUANTPLAN, RTN, quantplan_json

MIN_RATE_RATIOS = {"int8": 3, "int8_convrot": 3, "int4_full": 3, "w4a8": 10, "w6a8": 10}
MAX_ERROR_RATIOS = {"int8": 1, "int8_convrot": 1, "int4_full": 0.7, "w4a8": 1, "w6a8": 1}
# FLUX.2's largest.
LARGE_LAYER = (55296, 6144)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    parser.add_argument("--blocks", type=int, default=2, help="how many of the model's to encode")
    parser.add_argument("--modes", nargs="+", default=list(MIN_RATE_RATIOS))
    parser.add_argument("--gib", type=float, default=20, help="the large checkpoint's size")
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    parser.add_argument("--disk", type=Path, help="a folder with room for a third of --gib")
    return parser.parse_args()


def check_memory(options: argparse.Namespace) -> Report:
    report = Report(
        f"A sparse BF16 checkpoint to w4a8_mixed, {options.threads} threads",
        *("GiB", "seconds", "peak MiB", "target"),
    )
    count = math.ceil(options.gib * 2**30 / (2 * math.prod(LARGE_LAYER)))
    layers = {f"single_blocks.{block}.linear1": LARGE_LAYER for block in range(count)}
    with tempfile.TemporaryDirectory(dir=options.disk) as folder:
        source = hollow_checkpoint(layers, Path(folder, "source.safetensors"), PREFIX)
        output = Path(folder, "output.safetensors")
        flags = ["--type", "w4a8_mixed", *RTN, "--threads", options.threads, "-o", output]
        cost = measure(output, QUANTPLAN, "run", source, *flags)
        report.row(
            *(f"{source.stat().st_size / 2**30:.1f}", f"{cost.seconds:.1f}"),
            *(f"{cost.resident_mib:.0f}", f"< {MAX_RESIDENT_MIB}"),
            met=cost.resident_mib < MAX_RESIDENT_MIB,
        )
    return report


def run_peer(source: Path, output: Path, mode: str, dtype: str) -> tuple[float, float, float]:
    """Its seconds from file to file, those in its encoder alone, and its mean error."""
    import torch
    from safetensors.torch import load_file, save_file

    from support import kitchen

    parts: dict[str, torch.Tensor] = {}
    start, encoding, encoded = time.perf_counter(), 0.0, {}
    layers = load_file(source)
    for name, stored in layers.items():
        weights = stored.to(getattr(torch, dtype), copy=True)
        encoding -= time.perf_counter()
        encoded[name] = kitchen.encode(weights, mode)
        encoding += time.perf_counter()
        parts |= kitchen.stored_parts(encoded[name], mode, name.removesuffix(".weight"))
    save_file(parts, output)
    seconds = time.perf_counter() - start
    output.unlink()
    errors = [kitchen.relative_error(layers[name], encoded[name].dequantize()) for name in layers]
    return seconds, encoding, statistics.mean(errors)


def write_source(options: argparse.Namespace, path: Path) -> float:
    """Returns how many millions of weights it has."""
    # Not sooner, because a child's peak memory starts at its parent's.
    import torch
    from safetensors.torch import save_file

    from support import kitchen

    torch.set_num_threads(options.threads)
    blocks = [f"model.layers.{block}." for block in range(options.blocks)]
    layers = kitchen.real_layers(inputs.smollm2(options.model), *blocks)
    save_file(layers, path)
    return sum(weights.numel() for weights in layers.values()) / 1e6


def check_encoders(options: argparse.Namespace, folder: Path) -> Report:
    source, output = folder / "source.safetensors", folder / "output.safetensors"
    millions = write_source(options, source)
    report = Report(
        f"{millions:.0f}M weights of SmolLM2-{options.model} from file to file, {options.threads} "
        "threads, in millions a second.\nOurs is the median of 3 runs; the peer's is its better of "
        "BF16 and F32. 'Bare' leaves out its reading and writing, but not ours",
        *("mode".rjust(12), "ours", "peer", "ratio", "target", "bare peer", "ratio"),
        *("error ratio", "target"),
    )
    for mode in options.modes:
        peer_runs = [run_peer(source, output, mode, dtype) for dtype in ("bfloat16", "float32")]
        peer, bare, peer_error = map(min, zip(*peer_runs, strict=True))
        flags = [source, "--format", "comfyui", "--family", "none", "--type", mode, *RTN]
        command = [QUANTPLAN, "run", *flags, "--threads", options.threads, "-o", output]
        ours = statistics.median(measure(output, *command).seconds for _ in range(3))
        measured = quantplan_json("plan", *flags, "--measure")["tensors"]
        error_ratio = statistics.mean(tensor["nmse"] for tensor in measured) / peer_error
        least, most = MIN_RATE_RATIOS[mode], MAX_ERROR_RATIOS[mode]
        report.row(
            *(mode, f"{millions / ours:.0f}", f"{millions / peer:.1f}"),
            *(f"{peer / ours:.1f}", f">= {least}", f"{millions / bare:.1f}", f"{bare / ours:.1f}"),
            *(f"{error_ratio:.4f}", f"<= {most}"),
            met=peer / ours >= least and error_ratio <= most,
        )
    return report


def main() -> int:
    options = parse_options()
    memory = check_memory(options)
    with tempfile.TemporaryDirectory(dir=options.memory) as folder:
        encoders = check_encoders(options, Path(folder))
    return int(memory.missed or encoders.missed)


if __name__ == "__main__":
    sys.exit(main())
