"""Compares each block type's squared error with ggml's, on rows of every matrix of a model."""

import argparse
import math
import statistics
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import inputs
from bench.report import Report
from support import ggml
from support.files import Stored, read_gguf, write_imatrix, write_safetensors
from support.ggml import Floats
from support.programs import quantplan

LARGE_BLOCK = 256
PRESET_OF = {"IQ2_S": "IQ2_M"}  # where the preset of a type's name has another base


@dataclass(frozen=True)
class Sample:
    weights: Floats
    importance: Floats


def sample_matrices(model: Path, imatrix: Path, weight_count: int) -> dict[str, Sample]:
    """Evenly spaced rows. Where a row is not whole large blocks, several are joined into one."""
    sums, samples = read_gguf(imatrix).tensors, {}
    for name, tensor in read_gguf(model).tensors.items():
        if f"{name}.in_sum2" not in sums:
            continue
        rows, columns = tensor.shape
        joined = LARGE_BLOCK // math.gcd(LARGE_BLOCK, columns)
        count = min(max(weight_count // columns, 2 * joined), rows) // joined * joined
        weights = tensor.array()[:: rows // count][:count].reshape(-1, joined * columns).copy()
        importance = sums[f"{name}.in_sum2"].array() / sums[f"{name}.counts"].array()
        samples[name] = Sample(weights, np.tile(importance.ravel(), joined))
    return samples


def encode(type_name: str, samples: Mapping[str, Sample], weighted: bool) -> dict[str, Stored]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        weights = {name: sample.weights for name, sample in samples.items()}
        source, output = write_safetensors(folder / "in.safetensors", weights), folder / "out.gguf"
        flags: list[object] = ["--type", PRESET_OF.get(type_name, type_name), "--pure"]
        if weighted:
            importance = {name: sample.importance for name, sample in samples.items()}
            flags += ["--imatrix", write_imatrix(folder / "imatrix.gguf", importance)]
        quantplan("run", source, *flags, "-o", output)
        tensors = read_gguf(output).tensors
    assert {tensor.type for tensor in tensors.values()} == {type_name}
    return tensors


def error_ratios(type_name: str, samples: Mapping[str, Sample], weighted: bool) -> list[float]:
    """Our squared error over ggml's, for each matrix; by importance if `weighted`."""
    ratios = []
    for name, ours in encode(type_name, samples, weighted).items():
        weights, importance = samples[name].weights, samples[name].importance
        theirs = ggml.encode(type_name, weights, importance if weighted else None)
        our_error, their_error = (
            np.sum((ggml.decode(tensor) - weights) ** 2 * (importance if weighted else 1))
            for tensor in (ours, theirs)
        )
        ratios.append(float(our_error / their_error))
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "135M")
    parser.add_argument("--types", nargs="+", choices=ggml.BLOCK_TYPES, default=ggml.BLOCK_TYPES)
    parser.add_argument("--weights", type=int, default=65536, help="from each matrix")
    options = parser.parse_args()

    imatrix = inputs.importance_matrix(options.model, options.calibration_chunks, options.threads)
    samples = sample_matrices(inputs.bf16_gguf(options.model), imatrix, options.weights)
    report = Report(
        f"Squared error, ours / ggml's, over {len(samples)} matrices of SmolLM2-{options.model}",
        *("type", "imatrix", "best", "worst", "mean", "target"),
    )
    for type_name in options.types:
        for weighted in (False, True):
            ratios = error_ratios(type_name, samples, weighted)
            mean = statistics.mean(ratios)
            cells = (f"{ratio:.3f}" for ratio in (min(ratios), max(ratios), mean))
            report.row(type_name, "yes" if weighted else "no", *cells, "<= 1", met=mean <= 1)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
