"""Checks that time follows the bytes and the tensors, and that oversized input is soon refused."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.report import Report
from support.batch import noise
from support.files import Stored, bf16, hole, write_gguf, write_safetensors
from support.folders import Folder, tiny_llama, tiny_mixture
from support.oversized import CAP, CROWDED, MIB, OVERSIZED, cap_memory
from support.programs import QUANTPLAN, RTN, quantplan, run

MAX_FOR_BYTES = 11
MAX_FOR_TENSORS = 12
# What the larger run's peak may add, for the allocator's whims.
SPARE_MIB = 4
MAX_REFUSAL_SECONDS = 1
COLUMNS = 8192
EXPERTS = 100


def one_tensor(path: Path, mib: int) -> Path:
    """Noise rather than a hole, which would be neither read nor searched as weights are."""
    piece = bytes(bf16(noise(MIB // 2 // COLUMNS, COLUMNS)).data)
    tensor = hole("BF16", mib * MIB // 2 // COLUMNS, COLUMNS)
    write_safetensors(path, {"blk.0.ffn_up.weight": tensor})
    with path.open("r+b") as file:
        file.seek(-tensor.size, os.SEEK_END)
        file.writelines(piece for _ in range(mib))
    return path


def small_matrix() -> Stored:
    return bf16(noise(8, 256))


def deep_gguf(path: Path, count: int) -> Path:
    roles, matrix = ["attn_q", "attn_k", "attn_v", "ffn_up", "ffn_down"], small_matrix()
    blocks = count // len(roles)
    tensors = {f"blk.{i}.{role}.weight": matrix for i in range(blocks) for role in roles}
    return write_gguf(path, {"general.architecture": "llama", "llama.block_count": blocks}, tensors)


def many_experts(path: Path, count: int) -> Path:
    names = (
        f"model.layers.{i // 3 // EXPERTS}.mlp.experts.{i // 3 % EXPERTS}."
        f"{('gate', 'up', 'down')[i % 3]}_proj.weight"
        for i in range(count // (3 * EXPERTS) * 3 * EXPERTS)
    )
    return Folder({"model_type": "deepseek_v3"}, dict.fromkeys(names, small_matrix())).write(path)


def deep_llama(path: Path, count: int) -> Path:
    folder, blocks = tiny_llama(blocks=1), count // 9
    folder.config["num_hidden_layers"] = blocks
    for name, values in list(folder.tensors.items()):
        if ".0." in name:
            copies = (name.replace(".0.", f".{block}.") for block in range(blocks))
            folder.tensors |= dict.fromkeys(copies, bf16(np.asarray(values)))
    return folder.write(path)


def wide_mixtral(path: Path, count: int) -> Path:
    return tiny_mixture(experts=count // 6, width=32).write(path)


def deep_diffusion(path: Path, count: int) -> Path:
    names = (f"blocks.{i // 4}.attn.{'qkvo'[i % 4]}.weight" for i in range(count))
    return write_safetensors(path, dict.fromkeys(names, small_matrix()))


Writer = Callable[[Path, int], Path]
BY_BYTES = {"to Q4_K": "--type=Q4_K_S --pure", "to nf4": "--format=safetensors --type=nf4"}
BY_TENSORS: dict[str, tuple[Writer, str]] = {
    "GGUF to Q4_K_M": (deep_gguf, "--type=Q4_K_M --mix-ratio=0.2 --exclude=attn_k"),
    "folder to GGUF": (deep_llama, "--type=Q8_0"),
    "experts to GGUF": (wide_mixtral, "--type=Q8_0"),
    "experts to int4": (many_experts, "--type=int4"),
    "experts to MLX": (many_experts, "--format=mlx --type=affine4"),
    "a rule on experts": (wide_mixtral, "--type=int8 --exclude=layers.0"),
    "to ComfyUI": (deep_diffusion, "--format=comfyui --set=blocks=w4a8"),
}


def convert(source: Path, flags: list[str]) -> tuple[float, float]:
    """Its seconds and its peak MiB. GNU time, being small, adds nothing to the peak."""
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        peak = Path(folder, "peak")
        command = [QUANTPLAN, "run", source, *flags, *RTN, "-o", Path(folder, "output")]
        start = time.perf_counter()
        run(Path("time"), "-f%M", "-o", peak, *command)
        return time.perf_counter() - start, int(peak.read_text()) / 1024


def compare(sources: list[Path], flags: list[str], runs: int) -> tuple[list[float], list[float]]:
    """Each source's least seconds, over runs that take turns, and its greatest peak."""
    costs = np.array([[convert(source, flags) for source in sources] for _ in range(runs)])
    return list(costs[:, :, 0].min(axis=0)), list(costs[:, :, 1].max(axis=0))


def growth_report(title: str) -> Report:
    headings = ["small, s", "large, s", "ratio", "target", "small MiB", "large MiB"]
    return Report(title, "       conversion", *headings)


def growth_cells(seconds: list[float], peaks: list[float], most: int) -> list[str]:
    values = [*seconds, seconds[1] / seconds[0]]
    return [*(f"{x:.2f}" for x in values), f"<= {most}", *(f"{peak:.0f}" for peak in peaks)]


def scale_bytes(options: argparse.Namespace) -> bool:
    sizes = [options.mib // 10, options.mib // 10 * 10]
    report = growth_report(f"One BF16 tensor of {sizes[0]} MiB, then of {sizes[1]} MiB")
    with tempfile.TemporaryDirectory(dir=options.memory) as folder:
        sources = [one_tensor(Path(folder, f"{mib}.safetensors"), mib) for mib in sizes]
        for name, flags in BY_BYTES.items():
            seconds, peaks = compare(sources, [*flags.split(), "-j2"], options.runs)
            met = seconds[1] <= MAX_FOR_BYTES * seconds[0] and peaks[1] <= peaks[0] + SPARE_MIB
            report.row(name, *growth_cells(seconds, peaks, MAX_FOR_BYTES), met=bool(met))
    return report.missed


def scale_tensors(options: argparse.Namespace) -> bool:
    counts = [options.tensors // 10, options.tensors]
    report = growth_report(f"{counts[0]} small tensors, then {counts[1]}")
    for name, (write, flags) in BY_TENSORS.items():
        with tempfile.TemporaryDirectory(dir=options.memory) as folder:
            sources = [write(Path(folder, str(count)), count) for count in counts]
            seconds, peaks = compare(sources, [*flags.split(), "-j2"], options.runs)
        met = seconds[1] <= MAX_FOR_TENSORS * seconds[0]
        report.row(name, *growth_cells(seconds, peaks, MAX_FOR_TENSORS), met=bool(met))
    return report.missed


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def time_refusals(options: argparse.Namespace) -> bool:
    title = f"Refusals, in {CAP // MIB} MiB of address space"
    report = Report(title, "                 past the limit", "seconds", "CPU, s", "target")
    for name, case in (OVERSIZED | CROWDED).items():
        with tempfile.TemporaryDirectory(dir=options.memory) as folder, contextlib.chdir(folder):
            source = case.write()
            start, spent = time.perf_counter(), children_seconds()
            done = quantplan("plan", source, status=1, preexec_fn=cap_memory)
            seconds, spent = time.perf_counter() - start, children_seconds() - spent
        met = seconds < MAX_REFUSAL_SECONDS and f"limit of {case.limit}" in done.stderr
        report.row(name, f"{seconds:.2f}", f"{spent:.2f}", f"< {MAX_REFUSAL_SECONDS}", met=met)
    return report.missed


PARTS = {"bytes": scale_bytes, "tensors": scale_tensors, "refusals": time_refusals}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--mib", type=int, default=4200, help="of the larger tensor")
    parser.add_argument("--tensors", type=int, default=150_000, help="in the larger models")
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    options = parser.parse_args()
    return int(any([PARTS[part](options) for part in options.parts]))


if __name__ == "__main__":
    sys.exit(main())
