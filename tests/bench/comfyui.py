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
from bench.speed import MOST_RESIDENT_MIB, measure
from support.comfyui import PREFIX, hollow_checkpoint
from support.programs import QUANTPLAN, quantplan_json

LEAST_RATE_RATIOS = {"int8": 3, "int8_convrot": 3, "int4_full": 3, "w4a8": 10, "w6a8": 10}
MOST_ERROR_RATIOS = {"int8": 1, "int8_convrot": 1, "int4_full": 0.7, "w4a8": 1, "w6a8": 1}
# FLUX.2's largest.
LARGE_LAYER = (55296, 6144)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    parser.add_argument("--blocks", type=int, default=2, help="how many of the model's to encode")
    parser.add_argument("--modes", nargs="+", default=list(LEAST_RATE_RATIOS))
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
        flags = ["--type", "w4a8_mixed", "--threads", options.threads, "-o", output]
        cost = measure(output, QUANTPLAN, "run", source, *flags)
        report.row(
            *(f"{source.stat().st_size / 2**30:.1f}", f"{cost.seconds:.1f}"),
            *(f"{cost.resident_mib:.0f}", f"< {MOST_RESIDENT_MIB}"),
            met=cost.resident_mib < MOST_RESIDENT_MIB,
        )
    return report


def check_encoders(options: argparse.Namespace, folder: Path) -> Report:
    # Only now, because a child's peak memory starts at its parent's.
    import torch
    from safetensors.torch import save_file

    from support import kitchen

    torch.set_num_threads(options.threads)
    blocks = [f"model.layers.{block}." for block in range(options.blocks)]
    layers = kitchen.real_layers(inputs.smollm2(options.model), *blocks)
    millions = sum(weights.numel() for weights in layers.values()) / 1e6
    source, output = folder / "source.safetensors", folder / "output.safetensors"
    save_file(layers, source)

    def run_peer(mode: str, dtype: torch.dtype) -> tuple[float, float]:
        """Its seconds, and its mean error."""
        seconds, errors = 0.0, []
        for stored in layers.values():
            weights, start = stored.to(dtype), time.perf_counter()
            encoded = kitchen.encode(weights, mode)
            seconds += time.perf_counter() - start
            errors.append(kitchen.relative_error(weights, encoded.dequantize()))
        return seconds, statistics.mean(errors)

    report = Report(
        f"{millions:.0f}M weights of SmolLM2-{options.model}, {options.threads} threads, in "
        "millions a second.\nOurs is the whole process, the median of 3 runs; the peer's is its "
        "encoder alone, at its best of BF16 and F32",
        *("mode".rjust(12), "ours", "peer", "ratio", "target", "error ratio", "target"),
    )
    for mode in options.modes:
        peer_runs = [run_peer(mode, dtype) for dtype in (torch.bfloat16, torch.float32)]
        peer_seconds, peer_error = map(min, zip(*peer_runs, strict=True))
        flags = [source, "--format", "comfyui", "--family", "none", "--type", mode]
        command = [QUANTPLAN, "run", *flags, "--threads", options.threads, "-o", output]
        seconds = statistics.median(measure(output, *command).seconds for _ in range(3))
        measured = quantplan_json("plan", *flags, "--measure")["tensors"]
        error_ratio = statistics.mean(tensor["nmse"] for tensor in measured) / peer_error
        ratio, least, most = (
            peer_seconds / seconds,
            LEAST_RATE_RATIOS[mode],
            MOST_ERROR_RATIOS[mode],
        )
        report.row(
            *(mode, f"{millions / seconds:.0f}", f"{millions / peer_seconds:.1f}"),
            *(f"{ratio:.1f}", f">= {least}", f"{error_ratio:.3f}", f"<= {most}"),
            met=ratio >= least and error_ratio <= most,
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
