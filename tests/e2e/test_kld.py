"""`compare` on text, and against plans that were never run."""

import numpy as np
import pytest

from support.folders import tiny_llama
from support.programs import DRIVERS, quantplan, quantplan_json, run, warned
from support.tokens import sequences

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
SCORING = ("--text", "built-in", "--samples", "1", "--threads", "1")
METRICS = ("kld", "kld_error", "same_top", "perplexity", "other_perplexity")


@pytest.fixture
def model(tmp_path):
    return tiny_llama(blocks=1, width=128).write(tmp_path / "model")


def log_probabilities(model, ids):
    run(DRIVERS / "logits", model, 512, 1, "logits", *ids)
    logits = np.fromfile("logits", np.float32).reshape(len(ids) // 512, 512, -1)[:, 256:511]
    logits = logits.astype(np.float64)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_the_metrics_are_those_of_whole_logits(tmp_path):
    """The vocabulary spans two slabs, and the second window lies on disk."""
    folder = tiny_llama(blocks=1, rows=4200)
    folder.tensors["model.norm.weight"] *= 30
    folder.tensors["lm_head.weight"][4096:] *= 1.5
    model = folder.write(tmp_path / "model")
    quantplan("run", model, "--type", "Q4_0", "--pure", "-o", "small.gguf")
    flags = ("--samples", 2, "--precision", "float32", "--memory", "64KiB")
    found = quantplan_json("compare", model, "small.gguf", "--text", "built-in", *flags)

    ids = sequences(model, "default", 64 + 2)[0][64 * 512 :]
    own, other = log_probabilities(model, ids), log_probabilities("small.gguf", ids)
    truth = np.reshape(ids, (2, 512, 1))[:, 257:]
    kld = (np.exp(own) * (own - other)).sum(-1)
    expected = [
        kld.mean(),
        kld.std(ddof=1) / np.sqrt(kld.size),
        (own.argmax(-1) == other.argmax(-1)).mean(),
        *(np.exp(-np.take_along_axis(side, truth, -1).mean()) for side in (own, other)),
    ]
    assert (found["windows"], found["tokens"]) == (2, 510)
    assert [found[name] for name in METRICS] == pytest.approx(expected, rel=1e-3)
    assert 0 < found["same_top"] < 1


@pytest.mark.parametrize(
    "flags, output",
    [
        ("--type Q4_K_M", "out.gguf"),
        ("--type Q4_0 --method imatrix --samples 1", "out.gguf"),
        ("--type int4 --group-size 32", "out"),
        ("--type nf4 --double-quant", "out"),
        ("--type int4 --format awq", "out"),
        ("--type int4 --format mlx", "out"),
        ("--type int8 --format safetensors --granularity per_tensor", "out.safetensors"),
        ("--type int4 --format safetensors --group-size 48", "out.safetensors"),
        ("--type fp8 --granularity per_block", "out"),
    ],
)
def test_a_manifest_scores_as_what_it_writes(model, flags, output, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    quantplan("plan", model, *flags.split(), "-o", "plan.yaml")
    planned = quantplan_json("compare", model, "plan.yaml", *SCORING)
    quantplan("run", "plan.yaml", "-o", output)
    written = quantplan_json("compare", model, output, *SCORING)
    assert planned["kld"] > 0
    for key in ("tensors", *METRICS):
        assert planned[key] == written[key]


def test_a_model_does_not_differ_from_itself(model, tmp_path):
    (tmp_path / "text.txt").write_text("1234567890" * 110)
    done = quantplan("compare", model, model, "--text", "text.txt")
    assert "KL divergence: 0 +/- 0, over 510 tokens in 2 windows" in done.stdout
    assert "Same top token: 100.0%" in done.stdout and not done.stderr


def test_a_manifest_that_names_no_model_takes_the_first(model, tmp_path):
    (tmp_path / "plan.yaml").write_text("quantplan: 1\ntype: Q8_0\n")
    assert "plan.yaml: Q8_0 as gguf" in quantplan("compare", model, "plan.yaml").stdout
    assert "name the model first" in quantplan("compare", "plan.yaml", model, status=2).stderr


def test_a_result_that_flatters_says_why(model, monkeypatch, tmp_path):
    def warnings(other, *scoring):
        return warned("compare", model, other, *scoring)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "text.txt").write_text("1234567890" * 60)
    quantplan("plan", model, "--type=int8", "--activations=static", "--samples=1", "-o", "p.yaml")
    quantplan("run", "p.yaml", "-o", "out")
    assert "scored-on-calibration" not in warnings("p.yaml", *SCORING)
    (tmp_path / "link.txt").symlink_to("text.txt")
    for flag in "--samples=65", "--calibration=link.txt":
        quantplan("plan", "p.yaml", flag, "-o", "overlap.yaml", "--force")
        scoring = SCORING if "samples" in flag else ("--text", "text.txt")
        assert "scored-on-calibration" in warnings("overlap.yaml", *scoring)
    for other in "p.yaml", "out":
        said = warnings(other, "--text", "text.txt")
        assert "activations-not-rounded" in said and "scored-on-calibration" not in said


def test_the_built_in_text_is_scored_only_where_calibration_does_not_read(model):
    total = len(sequences(model, "default", 1000)[0]) // 512
    report = quantplan_json("compare", model, model, "--text=built-in", f"--samples={total}")
    assert report["windows"] == total - 64
    assert report["warning_ids"] == ["short-calibration"]


def test_the_summary_names_the_other_file(model):
    quantplan("run", model, "--type=Q8_0", "-o", "out.gguf")
    assert "\nout.gguf: mostly Q8_0, " in quantplan("compare", model, "out.gguf").stdout


def test_refusals(model):
    assert "only with --text" in quantplan("compare", model, model, "--samples", 1, status=2).stderr
    assert "gone.txt" in quantplan("compare", model, model, "--text", "gone.txt", status=1).stderr
    (model / "config.json").write_text('{"model_type": "bart"}')
    assert "support calibration" in quantplan("compare", model, model, *SCORING, status=1).stderr
    (model / "config.json").unlink()
    lone = model / "model.safetensors"
    assert "names no architecture" in quantplan("compare", lone, lone, *SCORING, status=1).stderr
