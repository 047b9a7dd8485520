"""Times each family's conversion against Llama's, on random models of about 100M weights."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from bench.report import Report
from support.families import Family, all_families, write_family
from support.programs import QUANTPLAN, RTN, quantplan_json, run

MAX_RATIO = 1.5
RUNS = 5
# A family takes those of these that its small model has.
LARGE = dict(
    hidden_size=1024,
    intermediate_size=4096,
    intermediate_size_mlp=4096,
    moe_intermediate_size=1024,
    shared_expert_intermediate_size=1024,
    shared_intermediate_size=1024,
    head_dim=256,
    moe_latent_size=1024,
    moe_shared_expert_intermediate_size=1024,
    q_lora_rank=512,
    kv_lora_rank=512,
)

DENSE = dict(hidden_size=2048, intermediate_size=6144)
# What else a model type needs, for rows that K-quants fit.
OWN: dict[str, dict[str, int]] = {
    "mimo_v2_flash": dict(head_dim=192, v_head_dim=128),
    "qwen4_exp_text": dict(indexer_head_dim=128),
    "qwen3_vl_moe": dict(head_dim=128),
    "nemotron_h": dict(hidden_size=4096, mamba_num_heads=64, mamba_head_dim=64, ssm_state_size=128),
    "spark2_5": DENSE,
    "kimi_k3": dict(routed_expert_hidden_size=1024, v_head_dim=256),
}


def enlarged(family: Family) -> Family:
    stated = family.sizes | family.settings
    sizes = {key: size for key, size in LARGE.items() if family.write or stated.get(key)}
    if not family.write and not any("experts" in key and stated[key] for key in stated):
        sizes |= DENSE
    settings = family.settings | sizes | OWN.get(family.model_type, {})
    return replace(family, settings=settings, dtype=torch.bfloat16, prepare=None, publish=None)


def cost(family: Family, scratch: Path, threads: int) -> tuple[int, float, float]:
    """The weights, and the least processor time and peak MiB of several runs."""
    folder, output, usage = scratch / "model", scratch / "q.gguf", scratch / "usage"
    write_family(enlarged(family), folder)
    flags = ("--type=Q4_K_M", *RTN, "--threads", threads)
    weights = quantplan_json("plan", folder, *flags)["weights"]
    costs = []
    for _ in range(RUNS):
        # A child of this process would start with PyTorch's peak.
        timed = ("--format=%U %S %M", "--output", usage, QUANTPLAN)
        run(Path("/usr/bin/time"), *timed, "run", folder, *flags, "-o", output)
        user, system, kib = map(float, usage.read_text().split())
        costs.append((user + system, kib / 1024))
        output.unlink()
    shutil.rmtree(folder)
    return weights, *min(costs)


def main() -> int:
    families = {name: family for name, family in all_families().items() if family.whole}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("names", nargs="*", help="the families; by default all")
    arguments = parser.parse_args()
    report = Report(
        f"Q4_K_M by RTN, {arguments.threads} threads; the target is {MAX_RATIO} times Llama's",
        *("family".rjust(20), "M weights", "ns a weight", "of Llama's", "peak MiB", "of Llama's"),
    )
    llama = Family("llama", dict(head_dim=32))
    with tempfile.TemporaryDirectory() as scratch:
        weights, seconds, llama_mib = cost(llama, Path(scratch), arguments.threads)
        llama_rate = seconds / weights
        for name in arguments.names or families:
            weights, seconds, mib = cost(families[name], Path(scratch), arguments.threads)
            slower, larger = seconds / weights / llama_rate, mib / llama_mib
            report.row(
                *(name, f"{weights / 1e6:.0f}", f"{1e9 * seconds / weights:.2f}", f"{slower:.2f}"),
                *(f"{mib:.0f}", f"{larger:.2f}"),
                met=max(slower, larger) <= MAX_RATIO,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
