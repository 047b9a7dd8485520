"""A stored output layer is dropped only if all of it equals the embedding."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.files import bf16, files_of, read_gguf, read_safetensors
from support.folders import convert, tiny_llama
from support.kinds import EMBEDDING, HEAD
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
MODEL, OUT = Path("model"), Path("out.gguf")


def tied_llama(changed_row=None):
    """Large enough to be compared in several runs of rows."""
    folder = tiny_llama(blocks=1, rows=5000)
    folder.config["tie_word_embeddings"] = True
    head = folder.tensors[HEAD] = folder.tensors[EMBEDDING].copy()
    if changed_row is not None:
        head[changed_row, -1] = np.nextafter(head[changed_row, -1], np.float32(1))
    return folder


@pytest.mark.parametrize("row", [None, 1, 2048, 4998])
def test_one_weight_that_differs_keeps_the_head(row):
    convert(tied_llama(row).write(MODEL), OUT)
    assert ("output.weight" in read_gguf(OUT).tensors) == (row is not None)
    convert(MODEL, Path("out"), type_name="int8")
    assert (HEAD in read_safetensors(Path("out/model.safetensors"))) == (row is not None)
    assert json.loads(Path("out/config.json").read_text())["tie_word_embeddings"] == (row is None)


def test_equal_values_in_another_type_are_a_copy():
    folder = tied_llama()
    values = np.round(folder.tensors[HEAD] * 64) / 64
    folder.tensors |= {EMBEDDING: bf16(values), HEAD: values}
    convert(folder.write(MODEL), OUT)
    assert "output.weight" not in read_gguf(OUT).tensors


@pytest.mark.parametrize("flags", [(), ("--stream",)])
def test_a_copy_on_the_hub_is_dropped(flags, hub):
    hub.publish("owner/model", files_of(tied_llama().write(MODEL)))
    convert("hf://owner/model", OUT, *flags)
    assert "output.weight" not in read_gguf(OUT).tensors


def test_a_head_on_the_hub_is_compared_before_anything_is_written(hub):
    hub.publish("owner/model", files_of(tied_llama(1).write(MODEL)))
    command = "run", "hf://owner/model", "--type", "F32", "-o", OUT
    assert "start again without --stream" in quantplan(*command, "--stream", status=1).stderr
    assert "start again, and it is kept" in quantplan(*command, status=1).stderr
    assert not OUT.exists()
    quantplan(*command)
    assert "output.weight" in read_gguf(OUT).tensors
