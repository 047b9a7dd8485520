"""Each family in families/ is whole: logits, llama.cpp's converter, methods, budgets and --fit."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest
import torch
from test_fit import check as check_fit

from support.converter import convert_with_llama_cpp
from support.families import PROMPT, Family, all_families, write_family
from support.files import read_gguf
from support.folders import END, END_ID, convert
from support.ggml import decode
from support.llama import last_logits
from support.newer_llama import newer_exact_logits
from support.programs import RTN, quantplan, quantplan_json
from support.runtime import runtime_logits

FAMILIES = all_families()
WHOLE = [name for name, family in FAMILIES.items() if family.whole]
IDS = np.random.default_rng(0).integers(END_ID, size=(2, 70))
TEXT_IDS = np.frombuffer(PROMPT.encode() * 4, np.uint8).astype(np.int64)[None]


@dataclass
class Saved:
    family: Family
    model: torch.nn.Module | None
    folder: Path
    gguf: Path
    warnings: dict

    def logits(self, ids):
        with torch.no_grad():
            return self.model(torch.tensor(np.array(ids))).logits.numpy()


@pytest.fixture(scope="module")
def saved_families():
    return {}


@pytest.fixture
def saved(name, saved_families, tmp_path_factory, monkeypatch):
    if name not in saved_families:
        family, folder = FAMILIES[name], tmp_path_factory.mktemp(name) / "model"
        model = write_family(family, folder)
        gguf = folder.with_name("ours.gguf")
        saved_families[name] = Saved(family, model, folder, gguf, convert(folder, gguf))
    monkeypatch.setenv("XDG_CACHE_HOME", str(saved_families[name].folder.parent))
    return saved_families[name]


def assert_near(found, expected, tolerance):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < tolerance


@pytest.mark.parametrize("name", FAMILIES)
def test_logits(saved):
    """They are those of transformers or, where it lacks the family, of the newer llama.cpp."""
    family = saved.family
    assert saved.warnings.keys() == set(family.warning.split()), saved.warnings
    release = quantplan_json("plan", saved.gguf, "--type=F32")["reader_versions"]["llama.cpp"]
    assert (release == "b9222") == family.in_b9222

    ids, newer = newer_exact_logits(saved.gguf, PROMPT)
    assert len(ids) > 48
    expected = saved.logits([ids])[0, -1] if saved.model else newer
    tolerance = family.tolerance * np.abs(expected).max()
    if family.in_b9222:
        assert_near(last_logits(saved.gguf, PROMPT, *family.flags)[1], expected, tolerance)
    if saved.model:
        assert_near(newer, expected, tolerance)
        assert_near(runtime_logits(saved.folder, IDS), saved.logits(IDS), family.runtime_tolerance)
    else:
        assert_near(runtime_logits(saved.folder, np.array([ids]))[0, -1], expected, tolerance)


@pytest.mark.parametrize("name", WHOLE)
def test_the_converters_file_has_the_same_tensors_and_runs_alike(saved, tmp_path):
    family, folder = saved.family, tmp_path / "model"
    folder.mkdir()
    config = json.loads((saved.folder / "config.json").read_text()) | family.converter_keys
    (folder / "config.json").write_text(json.dumps(config))
    for file in saved.folder.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    if not (folder / "tokenizer_config.json").exists():
        tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
        tokenizer["additional_special_tokens"] = family.converter_tokens
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    theirs = convert_with_llama_cpp(folder)

    a, b = (read_gguf(file).tensors for file in (saved.gguf, theirs))

    def alike(x, y):
        x, y = (decode(t).reshape(t.shape) if t.type == "MXFP4" else t.array() for t in (x, y))
        x, y = x.squeeze(), y.squeeze()
        return x.shape == y.shape and np.allclose(x, y, rtol=1e-6, atol=1e-7)

    different = {n for n in a | b if n not in a or n not in b or not alike(a[n], b[n])}
    for pattern in family.converter_differs:
        explained = {name for name in different if fnmatchcase(name, pattern)}
        assert explained, f"{pattern} does not differ"
        different -= explained
    assert not different
    ours = runtime_logits(saved.gguf, IDS)
    assert_near(runtime_logits(theirs, IDS), ours, family.runtime_tolerance)


@pytest.mark.parametrize("name", WHOLE)
def test_every_method_works_and_gptq_beats_rtn(saved, tmp_path):
    """A row in the wrong place, or a matrix the wrong way round, would take it far away."""
    output, expected = tmp_path / "q.gguf", runtime_logits(saved.gguf, TEXT_IDS)

    def error(*flags):
        quantplan("run", saved.folder, "--type=Q4_1", "--pure", *flags, "-o", output, "--force")
        return np.square(runtime_logits(output, TEXT_IDS) - expected).mean()

    rtn = error(*RTN)
    assert error("--method=gptq", "--samples=4") < 0.9 * rtn
    for method in ("imatrix", "awq", "qat"):
        assert error(f"--method={method}", "--samples=2") < 1.5 * rtn, method


@pytest.mark.parametrize("name", WHOLE)
def test_a_budget_is_kept_and_has_less_kl_divergence_than_its_preset(saved, tmp_path):
    preset, budget, text = tmp_path / "preset.gguf", tmp_path / "budget.gguf", tmp_path / "text"
    size = quantplan_json("run", saved.folder, "--type=Q4_1", *RTN, "-o", preset)["bytes"]
    quantplan("run", saved.folder, f"--size={size}", "--method=best", "--samples=2", "-o", budget)
    assert budget.stat().st_size <= size
    text.write_text(PROMPT * 12)
    before, after = (
        quantplan_json("compare", saved.folder, file, "--text", text)["kld"]
        for file in (preset, budget)
    )
    assert 0 < after < before


@pytest.mark.parametrize("name", WHOLE)
def test_fit(saved, tmp_path):
    flags = ("--fit=1GiB", "--context=1024", "--samples=1")
    if saved.family.in_b9222:
        check_fit(saved.folder, tmp_path / "q.gguf", *flags)
    else:
        fit = quantplan_json("plan", saved.folder, *flags)["fit"]
        assert 0 < fit["kv_cache"] < fit["total"] <= fit["memory"]
