"""Compares the KL divergence of quantplan's files with that of llama-quantize's."""

import argparse
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import inputs
from bench.report import Report
from support.programs import RTN, llama, quantplan

PRESETS = ["Q3_K_M", "Q4_K_M", "IQ4_XS"]
MAX_RATIO = 1.03


@dataclass(frozen=True)
class Judge:
    """Scores files against the unquantized model, on one text."""

    size: str
    text: Path
    chunks: int
    threads: int

    @property
    def key(self) -> str:
        return f"{inputs.fingerprint(self.text)}-{self.chunks}"

    def divergence(self, model: Path) -> float:
        source, text = inputs.bf16_gguf(self.size), ["-f", self.text, "--chunks", self.chunks]
        logits = inputs.cached(
            f"{self.size}-{self.key}.logits", lambda path: self._perplexity(source, path, *text)
        )
        output = self._perplexity(model, logits, "--kl-divergence")
        found = re.search(r"Mean\s+KLD:\s+([\d.]+)", output)
        assert found, output[-3000:]
        return float(found[1])

    def cached_divergence(self, model: Path) -> float:
        score = inputs.cached(
            f"{model.stem}-{self.key}.kld",
            lambda path: path.write_text(str(self.divergence(model))),
        )
        return float(score.read_text())

    def _perplexity(self, model: Path, logits: Path, *arguments: object) -> str:
        window = ["-c", inputs.CHUNK_TOKENS, "-b", inputs.CHUNK_TOKENS]
        options = [*window, "-t", self.threads, "--kl-divergence-base", logits]
        done = llama("perplexity", "-m", model, *options, *arguments)
        return done.stdout + done.stderr


def importance_flags(imatrix: Path | None) -> list[object]:
    return ["--imatrix", imatrix] if imatrix else []


def peer_file(size: str, preset: str, imatrix: Path | None, threads: int) -> Path:
    arguments = [*importance_flags(imatrix), inputs.bf16_gguf(size)]
    return inputs.cached(
        f"{imatrix.stem if imatrix else size}-{preset}.gguf",
        lambda path: llama("quantize", *arguments, path, preset, threads),
    )


def our_scores(
    size: str, preset: str, imatrix: Path | None, threads: int, judges: list[Judge]
) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output.gguf"
        flags = ["--type", preset, "--threads", threads, *(importance_flags(imatrix) or RTN)]
        quantplan("run", inputs.bf16_gguf(size), *flags, "-o", output)
        return [judge.divergence(output) for judge in judges]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "135M")
    parser.add_argument("--presets", nargs="+", type=str.upper, default=PRESETS)
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens, from each text")
    parser.add_argument("--imatrix", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    size, threads, texts = options.model, options.threads, inputs.evaluation_texts()
    judges = [Judge(size, text, options.chunks, threads) for text in texts.values()]
    report = Report(
        f"KL divergence of SmolLM2-{size}, ours / llama-quantize's, {options.chunks} chunks a text",
        *("preset", "imatrix", *(name.rjust(15) for name in [*texts, "mean"]), "ratio", "target"),
    )
    for weighted in options.imatrix:
        imatrix = None
        if weighted == "yes":
            imatrix = inputs.importance_matrix(size, options.calibration_chunks, threads)
        for preset in options.presets:
            peer = peer_file(size, preset, imatrix, threads)
            theirs = [judge.cached_divergence(peer) for judge in judges]
            ours = our_scores(size, preset, imatrix, threads, judges)
            pairs = [*zip(ours, theirs, strict=True)]
            pairs.append((statistics.mean(ours), statistics.mean(theirs)))
            ratio = sum(ours) / sum(theirs)
            report.row(
                *(preset, weighted, *(f"{our:.4f} / {their:.4f}" for our, their in pairs)),
                *(f"{ratio:.3f}", f"<= {MAX_RATIO}"),
                met=ratio <= MAX_RATIO,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
