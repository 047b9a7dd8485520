"""Loads a folder with vLLM's own config, model classes and weight loaders, and decodes the result.

PyPI's wheel has no kernels for a CPU. Only the choice of a kernel is replaced here, so each layer
still gets its scheme, its parameters and their contents from vLLM, and nothing is multiplied.
"""

import importlib
import os
import pkgutil
import re
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    VLLM_LOGGING_LEVEL="ERROR",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    TQDM_DISABLE="1",
)

# Operators of GPU builds, which torchvision looks up on import, and vLLM as it builds a model.
_OPERATORS = {
    "torchvision": "nms qnms",
    "_C": "gelu_new gelu_fast gelu_quick gelu_and_mul gelu_tanh_and_mul silu_and_mul",
}
_libraries = [torch.library.Library(name, "FRAGMENT") for name in _OPERATORS]  # type: ignore[no-untyped-call]
for _library in _libraries:
    for _operator in _OPERATORS[_library.ns].split():
        _library.define(f"{_operator}(Tensor a, Tensor b) -> Tensor")  # type: ignore[no-untyped-call]

from vllm import distributed, triton_utils  # noqa: E402
from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.model_executor.layers.fused_moe.oracle import fp8, int8, int_wna16, mxfp4, nvfp4  # noqa: E402
from vllm.model_executor.model_loader import get_model_loader  # noqa: E402
from vllm.model_executor.model_loader.utils import initialize_model  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.model_executor.models.transformers.fuser import get_fusers  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.utils.import_utils import resolve_obj_by_qualname  # noqa: E402
from vllm.utils.torch_utils import set_default_torch_dtype  # noqa: E402

QUANTIZATION = "vllm.model_executor.layers.quantization"
E2M1 = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
FP8_BLOCK = 128


def _any_kernel(*_: object, **__: object) -> Any:
    kernel = mock.Mock(__name__="AnyKernel")
    kernel.input_quant_key.return_value = None
    return kernel


def _replace_choice_of_kernels() -> None:
    experts = importlib.import_module(f"{QUANTIZATION}.compressed_tensors.compressed_tensors_moe")
    for found in pkgutil.iter_modules(experts.__path__):
        if re.search("wna16|w8a8_(fp|int)8|w4a4", found.name):
            importlib.import_module(f"{experts.__name__}.{found.name}")
    for name in "auto_awq", "moe_wna16", "mxfp4":
        importlib.import_module(f"{QUANTIZATION}.{name}")
    backends = {
        "select_wna16_moe_backend": int_wna16.WNA16MoEBackend.MARLIN,
        "select_fp8_moe_backend": fp8.Fp8MoeBackend.TRITON,
        "select_int8_moe_backend": int8.Int8MoeBackend.TRITON,
        "select_nvfp4_moe_backend": nvfp4.NvFp4MoeBackend.MARLIN,
        "select_mxfp4_moe_backend": mxfp4.Mxfp4MoeBackend.TRITON_UNFUSED,
    }
    for module in [module for name, module in sys.modules.items() if name.startswith(QUANTIZATION)]:
        for name in list(vars(module)):
            if re.fullmatch(r"(init|choose)_\w+_linear_kernel", name):
                setattr(module, name, _any_kernel)
            elif name in backends:
                setattr(module, name, mock.Mock(return_value=(backends[name], mock.Mock())))


def _dense_attention_backend(selected: Any, attn_selector_config: Any, **rest: Any) -> Any:
    """A CPU has no backend for sparse attention, so the dense one stands in. None is run."""
    path = _attention_backend(selected, attn_selector_config._replace(use_sparse=False), **rest)
    resolve_obj_by_qualname(path).get_impl_cls().is_sparse = attn_selector_config.use_sparse
    return path


_replace_choice_of_kernels()
_attention_backend = current_platform.get_attn_backend_cls
current_platform.get_attn_backend_cls = _dense_attention_backend
# vLLM would import itself again in a new process, to ask each model class what it supports.
registry._run_in_subprocess = lambda question: question()
_rendezvous = tempfile.TemporaryDirectory()


def load(folder: Path, dtype: Any = "auto") -> tuple[Any, torch.dtype]:
    """The model and its dtype. Only in a float one does vLLM notice a missing tensor."""
    arguments = EngineArgs(
        model=str(folder),
        dtype=dtype,
        enforce_eager=True,
        max_model_len=64,
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        use_tqdm_on_load=False,
        compilation_config={"custom_ops": ["none"]},
    )
    # vLLM remembers by class which projections it fuses, which here changes from model to model.
    get_fusers.cache_clear()
    with mock.patch.object(triton_utils, "HAS_TRITON", True):
        config = arguments.create_engine_config()
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(
                1, 0, f"file://{_rendezvous.name}/f", 0, "gloo"
            )
        # A mixture of experts needs groups of processes that another model does not make.
        distributed.destroy_model_parallel()
        distributed.ensure_model_parallel_initialized(1, 1)
        model = initialize_model(vllm_config=config)
        get_model_loader(config.load_config).load_weights(model, config.model_config)
    return model, config.model_config.dtype


def _unpacked(words: Tensor, bits: int) -> Tensor:
    """The unsigned codes in the bit stream along the last dimension."""
    stream = words.contiguous().view(torch.uint8)[..., None] >> torch.arange(8, dtype=torch.uint8)
    digits = (stream & 1).reshape(*words.shape[:-1], -1, bits)
    return digits.float() @ torch.exp2(torch.arange(bits))


def _spread(values: Tensor, like: Tensor) -> Tensor:
    """A value for each weight, from one for each group or block."""
    if values.shape[-2] != like.shape[-2]:
        values = values.repeat_interleave(FP8_BLOCK, -2)[..., : like.shape[-2], :]
    return values.repeat_interleave(like.shape[-1] // values.shape[-1], -1)


def _decoded_awq(parts: dict[str, Tensor]) -> Tensor:
    def by_output(words: Tensor) -> Tensor:
        return _unpacked(words, 4).reshape(*words.shape, 8)[..., AWQ_ORDER].flatten(-2).mT

    codes = by_output(parts.pop("qweight"))
    zeros, scales = by_output(parts.pop("qzeros")), parts.pop("scales").mT.float()
    return (codes - _spread(zeros, codes)) * _spread(scales, codes)


def _decoded_compressed_tensors(parts: dict[str, Tensor], bits: int, shards: list[int]) -> Tensor:
    """`shards` has the rows of each matrix that vLLM fused, which may have a scale of its own."""

    def by_row(values: Tensor) -> Tensor:
        values = values.reshape(*codes.shape[:-2], len(shards))
        return values.repeat_interleave(torch.tensor(shards), -1)[..., None]

    stored, scales = parts.pop("weight_packed", None), parts.pop("weight_scale").float()
    parts.pop("weight_shape", None)
    if stored is None:
        codes = parts.pop("weight").float()
    elif stored.dtype == torch.uint8:
        codes = E2M1[_unpacked(stored, 4).long()]
        if "weight_global_scale" in parts:
            scales /= by_row(parts.pop("weight_global_scale"))
        else:
            scales = 2 ** (scales - 127)
    elif "weight_zero_point" in parts:
        codes = _unpacked(stored, bits)
        codes -= _spread(_unpacked(parts.pop("weight_zero_point").mT, bits).mT, codes)
    else:
        codes = _unpacked(stored, bits) - 2 ** (bits - 1)
    return codes * (by_row(scales) if scales.dim() < codes.dim() else _spread(scales, codes))


def _layer_weights(layer: Any) -> dict[str, Tensor]:
    """A layer's own parameters, under the names that they would have if it were float."""
    parameters = {name: p.data for name, p in layer.named_parameters(recurse=False)}
    method = getattr(layer, "scheme", None) or getattr(layer, "quant_method", None)
    weights: dict[str, Tensor] = {}
    for prefix in "w13_", "w2_", "":
        names = [name for name in parameters if name.startswith(prefix)]
        parts = {name.removeprefix(prefix): parameters.pop(name) for name in names}
        if "qweight" in parts:
            parts["weight"] = _decoded_awq(parts)
        elif "weight_scale" in parts:
            rows = parts.get("weight_packed", parts.get("weight", torch.empty(0))).shape[-2]
            halves = [rows // 2] * 2 if prefix == "w13_" else [rows]
            shards = getattr(layer, "output_partition_sizes", halves)
            bits = getattr(method, "num_bits", 0)
            parts["weight"] = _decoded_compressed_tensors(parts, bits, shards)
        weights |= {prefix + name: values.float() for name, values in parts.items()}
    return weights


def decoded_weights(model: Any) -> dict[str, Tensor]:
    return {
        f"{path}.{name}": values
        for path, layer in model.named_modules()
        for name, values in _layer_weights(layer).items()
    }
