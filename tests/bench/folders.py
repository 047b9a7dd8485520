"""Times folder to folder, beside bitsandbytes through transformers and beside mlx_lm.convert."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.report import Report
from bench.speed import MAX_RESIDENT_MIB, bring_into_page_cache, measure
from support.programs import QUANTPLAN, RTN

MIN_RATIO = 5

# Each is given the source, the output, and a file for its seconds, which leave out the imports.
BITSANDBYTES = """
import bitsandbytes, torch
from transformers import AutoTokenizer, BitsAndBytesConfig, LlamaForCausalLM
start = time.perf_counter()
config = BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
)
model = LlamaForCausalLM.from_pretrained(source, quantization_config=config, device_map="cpu")
model.save_pretrained(output)
AutoTokenizer.from_pretrained(source).save_pretrained(output)
"""
MLX_LM = """
import torch  # first, for the newer C++ library that it needs
from mlx_lm import convert
start = time.perf_counter()
convert(source, output, quantize=True, q_bits=4, q_group_size=64)
"""
PEERS = {
    "bitsandbytes": (BITSANDBYTES, ["--type", "nf4"]),
    "mlx-lm": (MLX_LM, ["--format", "mlx", "--type", "affine4", "--group-size", "64"]),
}


def time_peer(script: str, source: Path, output: Path) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    record = output.with_name("seconds")
    program = (
        f"import pathlib, sys, time\nsource, output, record = sys.argv[1:]\n{script}\n"
        "pathlib.Path(record).write_text(str(time.perf_counter() - start))"
    )
    cost = measure(output, sys.executable, "-c", program, source, output, record)
    return float(record.read_text()), cost.resident_mib


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    source = inputs.smollm2(options.model)
    for file in source.glob("*.safetensors"):
        bring_into_page_cache(file)
    os.environ |= {"OMP_NUM_THREADS": str(options.threads), "HF_HUB_OFFLINE": "1"}

    report = Report(
        f"SmolLM2-{options.model}, folder to folder at 4 bits, {options.threads} threads; "
        "ours is the median of 3 whole runs, and the peer's time leaves out its imports",
        *("        peer", "ours, s", "CPU, s", "peer, s", "ratio", "target"),
        *("peak MiB", "target", "peer MiB"),
    )
    with tempfile.TemporaryDirectory(dir=options.memory) as folder:
        output = Path(folder) / "output"
        for name in options.peers:
            script, flags = PEERS[name]
            peer_seconds, peer_mib = time_peer(script, source, output)
            command = [QUANTPLAN, "run", source, *flags, *RTN, "-j", options.threads, "-o", output]
            runs = sorted(measure(output, *command) for _ in range(3))
            ours, resident = runs[1], max(run.resident_mib for run in runs)
            ratio = peer_seconds / ours.seconds
            report.row(
                name,
                *(f"{seconds:.2f}" for seconds in (ours.seconds, ours.cpu_seconds, peer_seconds)),
                *(f"{ratio:.1f}", f">= {MIN_RATIO}"),
                *(f"{resident:.0f}", f"< {MAX_RESIDENT_MIB}", f"{peer_mib:.0f}"),
                met=ratio >= MIN_RATIO and resident < MAX_RESIDENT_MIB,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
