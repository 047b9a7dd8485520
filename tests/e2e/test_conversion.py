"""The file is what the plan promised, however and wherever it is made."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import UP, by_name, gguf_model, imatrix_for, llama_folder, noise, written
from support.files import read_gguf, write_safetensors
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

RULES = ["--exclude", "layers.0.mlp.up_proj", "--set", "q_proj=IQ4_XS", "--mix-ratio", "0.3"]


@pytest.mark.parametrize("width", [256, 96])
def test_every_preset_writes_the_planned_bytes_and_types(width):
    model = llama_folder(width=width)
    for preset in quantplan_json("types")["types"]:
        if preset["format"] != "gguf":
            continue
        plan = quantplan_json("plan", model, "--type", preset["name"])
        assert len(written(model, "--type", preset["name"])) == plan["bytes"]
        tensors = read_gguf(Path("out.gguf")).tensors
        sizes = {name: t.size for name, t in tensors.items()}
        # A plan counts the scale that follows an NVFP4 matrix as a part of it.
        for name in [name for name, t in tensors.items() if t.type == "NVFP4"]:
            sizes[name] += sizes.pop(name.removesuffix("weight") + "scale", 0)
        assert [
            (n, tensors[n].type, list(tensors[n].shape), size) for n, size in sizes.items()
        ] == [(t["target_name"], t["type"], t["shape"], t["bytes"]) for t in plan["tensors"]]


def test_a_manifest_reproduces_the_file_from_anywhere():
    Path("here").mkdir()
    model = llama_folder("here/llama")
    flags = ["--type", "Q3_K_M", *RULES, "--imatrix", imatrix_for(model, "here/imatrix.gguf")]
    expected = written(model, *flags)
    assert expected != written(model, *flags[:-2])
    assert len(expected) == quantplan_json("plan", model, *flags, "-o", "here/plan.yaml")["bytes"]

    assert written("here/plan.yaml") == expected
    assert written("../plan.yaml", cwd="here/llama") == expected
    Path("here").rename("moved")
    assert written(Path("moved/plan.yaml").resolve(), cwd="/") == expected


def test_threads_and_instruction_sets_change_no_byte():
    model = gguf_model({UP: noise(1200, 256), "blk.0.ffn_down.weight": noise(300, 1024)})
    flags = [model, "--imatrix", imatrix_for(model)]
    expected = written(*flags, "--threads", 1, "--isa", "baseline")
    for threads in (2, 7):
        assert written(*flags, "--threads", threads) == expected
    features = Path("/proc/cpuinfo").read_text().split()
    for isa, feature in {"avx2": "avx2", "avx512": "avx512vl", "neon": "asimd"}.items():
        if feature in features:
            assert written(*flags, "--isa", isa) == expected


def test_measuring_gives_the_error_of_the_written_file():
    model = llama_folder()
    flags = [model, *RULES, "--imatrix", imatrix_for(model), "--measure"]
    planned = quantplan_json("plan", *flags)
    ran = quantplan_json("run", *flags, "-o", "out.gguf")
    compared = quantplan_json("compare", model, "out.gguf")
    assert 1e-4 < planned["mean_nmse"] < 1e-2
    for report in (ran, compared):
        assert by_name(report, "nmse") == pytest.approx(by_name(planned, "nmse"), rel=1e-9)
        assert report["mean_nmse"] == pytest.approx(planned["mean_nmse"], rel=1e-9)


def test_the_error_is_numpys_and_a_models_is_weighted_by_count():
    tensors = {UP: noise(700, 250), "blk.1.ffn_up.weight": noise(3, 33) * np.float32(1e-6)}
    report = quantplan_json("plan", gguf_model(tensors), "--type", "F16", "--measure")
    expected = {}
    for name, weights in tensors.items():
        exact = weights.astype(float)
        expected[name] = np.sum((exact - weights.astype(np.float16)) ** 2) / np.sum(exact**2)
    assert by_name(report, "nmse") == pytest.approx(expected, rel=1e-9)
    mean = np.average(list(expected.values()), weights=[w.size for w in tensors.values()])
    assert report["mean_nmse"] == pytest.approx(mean, rel=1e-9)
    shown = quantplan("plan", "m.gguf", "--type", "F16", "--measure").stdout
    assert f"Error: {100 * mean**0.5:.2f}%" in shown


def test_compare_reports_what_it_cannot_pair():
    a = write_safetensors(Path("a.safetensors"), {"w": noise(4, 8), "mine": noise(4)})
    b = write_safetensors(Path("b.safetensors"), {"w": noise(4, 8) * 2, "yours": noise(4)})
    report = quantplan_json("compare", a, b)
    assert by_name(report, "nmse") == {"w": 1}
    assert report["warning_ids"] == ["not-compared"] * 2
    assert "mine" in report["warnings"][0] and "yours" in report["warnings"][1]
    write_safetensors(b, {"w": noise(8, 4)})
    assert "with a quantized copy of it" in quantplan("compare", a, b, status=1).stderr
    write_safetensors(b, {"v": noise(4, 8)})
    assert "no weights in common" in quantplan("compare", a, b, status=1).stderr


def test_an_error_relative_to_zeros_is_infinite():
    a = write_safetensors(Path("a.safetensors"), {"w": np.zeros((4, 8), "<f4")})
    b = write_safetensors(Path("b.safetensors"), {"w": noise(4, 8)})
    assert by_name(quantplan_json("compare", a, b), "nmse") == {"w": None}
    assert by_name(quantplan_json("compare", a, a), "nmse") == {"w": 0}
