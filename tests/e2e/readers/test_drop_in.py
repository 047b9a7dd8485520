"""`quantplan llama-quantize` and the real tool, on the same command lines."""

import re
import shlex
from functools import partial
from pathlib import Path

import pytest
from test_presets import SHAPES, TENSOR_LINE, Shape, write_model

from support.files import read_gguf
from support.programs import llama, quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MATRIX = "--imatrix imatrix.gguf"
DRY_RUNS = [
    ("", "q4_k"),
    ("", "12"),
    ("", "COPY"),
    ("--tensor-type ffn_down=nvfp4 --token-embedding-type mxfp4", "MXFP4_MOE"),
    (MATRIX, "Q4_0"),
    (f"{MATRIX} --include-weights attn_q", "IQ4_XS"),
    (f"{MATRIX} --include-weights absent", "IQ4_XS"),
    (f"{MATRIX} --exclude-weights blk", "Q5_0"),
    ("--token-embedding-type q5_1", "Q4_K_M"),
    ("--output-tensor-type Q4_0", "Q3_K_S"),
    ("--output-tensor-type f16 --token-embedding-type q8_0 --tensor-type .=q4_1", "Q2_K"),
    ("--output-tensor-type q8_0 --tensor-type token_embd=q4_1", "Q2_K"),
    ("--output-tensor-type q8_0 --token-embedding-type q4_0", "F16"),
    ("--leave-output-tensor --output-tensor-type q4_0", "Q5_K_M"),
    ("--tensor-type output.weight=q8_0 --tensor-type ATTN=q3_k", "Q4_K_M"),
    (r"--tensor-type 'blk\.[0-2]\.(attn_v|attn_qkv|ffn_down)=q8_0'", "Q4_K_M"),
    (r"--tensor-type 'blk\.0\.=bf16' --tensor-type norm=q8_0", "Q3_K_M"),
    ("--tensor-type ffn_gate_inp=q8_0 --tensor-type _exps=iq4_xs", "Q8_0"),
    ("--tensor-type-file types.txt --tensor-type ffn_up=q2_k", "Q4_K_S"),
    ("--tensor-type attn_q=q8_0", "F16"),
    ("--pure --tensor-type attn_q=q8_0 --output-tensor-type q5_0", "Q4_0"),
    (rf"{MATRIX} --tensor-type 'blk\.[01]\.ffn=iq2_s'", "IQ3_XS"),
    (rf"{MATRIX} --tensor-type 'blk\.0\.=iq3_xxs' --prune-layers 5,6,7", "IQ2_M"),
    (f"{MATRIX} --prune-layers 1,2,3", "22"),
    ("--prune-layers 0,3 --prune-layers 17", "Q4_K_M"),
    (r"--prune-layers 1,2 --tensor-type 'blk\.3\.=q8_0'", "Q5_K_M"),
    ("--override-kv llama.attention.head_count_kv=int:1", "Q2_K"),
]


def table(log):
    """Each tensor's types and sizes, and the total sizes. Their bits per weight are left out,
    since they count the weights of pruned blocks."""
    rows = {name: (kind, rest.split()) for name, kind, rest in TENSOR_LINE.findall(log)}
    assert rows
    return rows, re.findall(r"(?:model|quant) size += +[\d.]+ MiB", log)


@pytest.mark.parametrize(
    "shape",
    ["untied", "tied rows of 576", "8 experts", "16 experts and a shared one", "fused qkv"],
)
def test_dry_runs_agree(shape):
    write_model(Path(), SHAPES[shape])
    Path("types.txt").write_text("blk\\.1\\..*=Q5_K\n\n ffn_up=q6_k\tattn_k=f32\r\n")
    differences = {}
    for flags, preset in DRY_RUNS:
        words = ["--dry-run", *shlex.split(flags), "model.gguf", preset]
        ours, our_totals = table(quantplan("llama-quantize", *words).stderr)
        theirs, totals = table(llama("quantize", *words).stderr)
        if (ours, our_totals) != (theirs, totals):
            wrong = [(n, ours.get(n), theirs[n]) for n in theirs if ours.get(n) != theirs[n]]
            differences[flags, preset] = wrong[:3], our_totals, totals
    assert not differences, differences


def description(path):
    gguf = read_gguf(Path(path))
    tensors = {name: (tensor.type, tensor.shape) for name, tensor in gguf.tensors.items()}
    return tensors, gguf.metadata, gguf.value_types


def assert_files_agree(flags, source, preset):
    quantplan("llama-quantize", *shlex.split(flags), source, "ours.gguf", preset, 1)
    llama("quantize", *shlex.split(flags), source, "theirs.gguf", preset, 1)
    assert description("ours.gguf") == description("theirs.gguf")


@pytest.mark.parametrize("experts", [0, 2])
def test_written_files_agree(experts):
    write_model(Path(), Shape(blocks=3, experts=experts))
    values = ["a=int:-7", "b=float:1e-5", "c=bool:true", "general.name=str: My = model"]
    overrides = " ".join(f"--override-kv '{value}'" for value in values)
    assert_files_agree(f"{overrides} --prune-layers 1", "model.gguf", "Q8_0")
    assert_files_agree(f"{MATRIX} --exclude-weights attn_", "model.gguf", "Q4_0")
    assert_files_agree("", Path("theirs.gguf").rename("small.gguf"), "COPY")
    llama("quantize", "model.gguf", "small.gguf", "Q4_0", 1)
    assert_files_agree("--allow-requantize --leave-output-tensor", "small.gguf", "Q5_0")


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("part-00001-of-00003.gguf", ["out.gguf"]),
        ("part-00001-of-00003.gguf", ["out.bin"]),
        ("model.gguf", []),
    ],
)
def test_kept_splits_have_the_same_names_and_tensors(monkeypatch, source, output):
    found = []
    for side, tool in enumerate([partial(quantplan, "llama-quantize"), partial(llama, "quantize")]):
        folder = Path(f"side{side}")
        folder.mkdir()
        with monkeypatch.context() as inside:
            inside.chdir(folder)
            write_model(Path(), Shape(blocks=2))
            llama("gguf-split", "--split-max-tensors", 8, "model.gguf", "part")
            before = set(Path().iterdir())
            tool("--keep-split", source, *output, "Q4_K_M", 1)
            shards = sorted(set(Path().iterdir()) - before)
            found.append((shards, table(llama("quantize", "--dry-run", shards[0], "COPY").stderr)))
    assert found[0] == found[1]


def test_every_preset_of_theirs_is_taken_or_refused_by_name():
    write_model(Path(), Shape(blocks=2, experts=2))
    listed = re.compile(r"^ *(\d+) +or +(\w+) *:", re.MULTILINE)
    theirs = listed.findall(llama("quantize", "--help", status=1).stdout)
    ours = listed.findall(quantplan("llama-quantize", "--help").stdout)
    assert len(theirs) > 30
    for number, name in theirs:
        words = ["--dry-run", *MATRIX.split(), "model.gguf"]
        if number in dict(ours):
            expected = table(llama("quantize", *words, name).stderr)
            for spelling in name, number:
                assert table(quantplan("llama-quantize", *words, spelling).stderr) == expected
        else:
            said = quantplan("llama-quantize", *words, number, status=1).stderr
            assert f"the preset {name}," in said and "--bpw" in said
