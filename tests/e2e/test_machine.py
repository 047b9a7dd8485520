"""The program keeps to the processors that it is given, and opens as many files as it may."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest

from support.files import write_safetensors
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_the_threads_follow_the_affinity_mask() -> None:
    write_safetensors(Path("m.safetensors"), {"w.weight": np.ones((4, 64), np.float32)})
    one = {min(os.sched_getaffinity(0))}
    command = "run", "m.safetensors", "--type", "F16", "-o", "out.gguf", "--verbose"
    done = quantplan(*command, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert "on 1 thread with" in done.stderr


def test_a_low_soft_limit_of_open_files_is_raised() -> None:
    Path("m").mkdir()
    for i in range(1, 61):
        tensors = {f"t.{i}.weight": np.ones((1, 32), np.float32)}
        write_safetensors(Path(f"m/model-{i:05}-of-00060.safetensors"), tensors)
    report = quantplan_json(
        "inspect", "m", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 256))
    )
    assert len(report["tensors"]) == 60
