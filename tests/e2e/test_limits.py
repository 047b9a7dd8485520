"""Input past a limit is refused in little memory, and what real models bring is within them."""

import json
import re
from pathlib import Path

import pytest

from support import oversized
from support.batch import refusal
from support.oversized import CROWDED, OVERSIZED, cap_memory, is_sanitized
from support.programs import ROOT, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def assert_refused_under_the_cap(case):
    source = case.write()
    is_sanitized()  # remembered here, rather than read again in each child
    line = refusal("plan", source, preexec_fn=cap_memory)
    assert str(source) in line and f"limit of {case.limit}" in line


@pytest.mark.parametrize("name", OVERSIZED)
def test_input_past_a_limit_is_refused_under_the_cap(name):
    assert_refused_under_the_cap(OVERSIZED[name])


@pytest.mark.skipif(is_sanitized(), reason="only the cap tells these from the others")
@pytest.mark.parametrize("name", CROWDED)
def test_a_large_file_is_counted_before_it_is_parsed(name):
    assert_refused_under_the_cap(CROWDED[name])
    for path in Path().rglob("*.*"):
        path.unlink()


def test_json_at_the_limits_is_read():
    for value in b"[" * 63 + b"]" * 63, json.dumps('[{,\\"' * 100).encode():
        assert quantplan_json("plan", oversized.config_with(value))["tensors"]


def test_a_large_header_at_the_limit_is_read_to_its_end():
    members = oversized.numbered(b'"layers.@.weight":' + oversized.EMPTY, oversized.TENSORS - 1)
    source = oversized.safetensors(b'"__metadata__":{},' + members + b',"last":{}')
    assert "tensor last has no dtype" in refusal("plan", source)


def test_the_manual_states_every_limit():
    pages = [(ROOT / "man" / name).read_text() for name in ("quantplan.1", "quantplan.5")]
    stated = "".join(re.split(r"(?i)\.S[hs] LIMITS", page)[1].split(".Sh ")[0] for page in pages)
    limits = re.findall(r"= (\d+)( << [12]0)?", (ROOT / "src/base/input_limits.h").read_text())
    assert len(limits) > 15
    for number, shift in limits:
        unit = {"": "", " << 10": " KiB", " << 20": " MiB"}[shift]
        assert re.search(rf"\b{number}{unit}\b", stated.replace(",", ""))
