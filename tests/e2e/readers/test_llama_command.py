"""An exported command makes the real llama-quantize give every tensor the plan's type."""

import os
from pathlib import Path

import pytest

from support.batch import by_name, imatrix_for, llama_folder
from support.files import read_gguf
from support.programs import QUANTPLAN, READERS, quantplan, quantplan_json, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("demo", "--type=Q4_0 --mix-ratio=0.3 --mix-type=Q5_1 --exclude=embed_tokens"),
        ("untied", "--type=Q4_K_M --set=0.self_attn.v_proj=Q8_0 --exclude=0.mlp.down_proj"),
        ("untied", "--type=Q3_K_M --pure"),
        ("untied", "--type=IQ3_M --set=0.mlp.up_proj=Q4_0"),
        ("untied", "--type=F16 --set=up_proj=Q4_K --exclude=lm_head"),
        ("untied", "--no-quantize"),
        ("untied", "--type=NVFP4 --set=up_proj=MXFP4"),
        ("untied", "--type=MXFP4 --pure"),
        ("tied", "--type=Q3_K_M --pure --set=lm_head=Q5_0"),
        ("misfit", "--type=Q5_K_M --pure --mix-ratio=0.5"),
        ("quantized", "--type=Q4_0 --imatrix=imatrix.gguf --exclude=q_proj --exclude=attn_k"),
    ],
)
def test_every_tensor_gets_the_plans_type(source, flags):
    if source != "demo":
        llama_folder(source, width=288 if source == "misfit" else 256, tied=source == "tied")
    if source == "quantized":
        quantplan("run", source, "--type=Q8_0", "-o", "q8.gguf")
        source = "q8.gguf"
        imatrix_for(source)
    Path("plan.yaml").write_text(f"quantplan: 1\nmodel: {source}\noutput: a/b.gguf\nparents: true")
    plan = ["plan", "plan.yaml", *flags.split()]
    quantplan(*plan, "--export=llama-quantize", "-o", "command.sh")

    path = os.pathsep.join([str(QUANTPLAN.parent), str(READERS / "bin"), os.defpath])
    run(Path("bash"), "command.sh", env=os.environ | {"PATH": path})
    report = quantplan_json(*plan)
    ours = {by_name(report, "target_name")[name]: t for name, t in by_name(report, "type").items()}
    assert {name: t.type for name, t in read_gguf(Path("a/b.gguf")).tensors.items()} == ours
