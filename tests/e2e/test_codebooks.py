"""The codebook types, in presets, budgets and exported commands."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import UP, by_name, gguf_model, noise
from support.files import read_gguf, write_imatrix
from support.programs import quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def model():
    return gguf_model({UP: noise(128, 512)})


@pytest.fixture
def imatrix():
    return write_imatrix(Path("i.gguf"), {UP: np.ones(512)})


def test_going_without_calibration_is_warned_of(model, imatrix):
    report = quantplan_json("plan", model, "--type=IQ2_M")
    assert report["warning_ids"] == ["needs-calibration"] and "IQ2_M" in report["warnings"][0]
    assert not quantplan_json("plan", model, "--type=IQ2_M", "--imatrix", imatrix)["warnings"]
    assert not quantplan_json("plan", model, "--type=IQ3_S")["warnings"]


def test_an_exported_command_says_that_llama_quantize_would_refuse(model, imatrix):
    flags = ["plan", model, "--set=ffn_up=IQ2_XS", "--export=llama-quantize"]
    assert "IQ2_XS without an importance matrix" in warned(*flags)["not-exported"]
    assert "not-exported" not in warned(*flags, "--imatrix", imatrix)


@pytest.mark.parametrize(
    ("bits", "name", "label"),
    [(2.2, "IQ2_XXS", 19), (2.42, "IQ2_XS", 20), (2.64, "IQ2_S", 29), (3.17, "IQ3_XXS", 23)],
)
def test_a_budget_chooses_them_and_labels_the_file(model, bits, name, label):
    report = quantplan_json("run", model, "--bpw", bits, "-o", "out.gguf")
    assert set(by_name(report, "type").values()) == {name}
    assert read_gguf(Path("out.gguf")).metadata["general.file_type"] == label
