"""Random LoRAs under any trainer's key names, and the weights that merging them gives."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.batch import noise
from support.files import Stored, read_safetensors, write_safetensors
from support.programs import warned

Weights = dict[str, NDArray[Any]]

PEFT = (".lora_A.weight", ".lora_B.weight")
KOHYA = (".lora_down.weight", ".lora_up.weight")
RANK = 4


@dataclass
class Lora:
    tensors: dict[str, NDArray[Any] | Stored] = field(default_factory=dict)

    def add(
        self,
        module: str,
        shape: tuple[int, ...],
        endings: tuple[str, str] = PEFT,
        rank: int = RANK,
        alpha: object = None,
    ) -> NDArray[Any]:
        """Adds a pair for a layer of this shape, and returns their product, without any scale."""
        seed = len(self.tensors) + 1
        down = noise(rank, *shape[1:], seed=seed) / 4
        up = noise(shape[0], rank, *[1] * (len(shape) - 2), seed=seed + 1) / 4
        self.tensors |= {module + endings[0]: down, module + endings[1]: up}
        if alpha is not None:
            self.tensors[module + ".alpha"] = np.array(alpha)
        return np.tensordot(up.reshape(-1, rank).astype(np.float64), down, 1)

    def write(self, path: str = "l.safetensors", **notes: str) -> Path:
        return write_safetensors(Path(path), self.tensors, notes)

    def write_peft(self, folder: str = "adapter", **settings: object) -> Path:
        Path(folder).mkdir(exist_ok=True)
        config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, **settings}
        Path(folder, "adapter_config.json").write_text(json.dumps(config))
        return self.write(f"{folder}/adapter_model.safetensors").parent


def merged(source: object, *loras: object) -> tuple[Weights, dict[str, str]]:
    """Every tensor in F32, and the warnings."""
    output = Path("merged.safetensors")
    flags = [word for lora in loras for word in ("--lora", lora)]
    warnings = warned("run", source, *flags, "--type", "F32", "-o", output, "--force")
    return {name: tensor.array() for name, tensor in read_safetensors(output).items()}, warnings


def assert_changed_by(found: Weights, before: Weights, changes: Weights) -> None:
    """The tensors with no change must be the same to the bit."""
    assert found.keys() == before.keys() >= changes.keys()
    for name, weights in before.items():
        if name in changes:
            np.testing.assert_allclose(found[name], weights + changes[name], 0, 1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], weights, name)
