"""Files written by `torch.save`. They are loaded weights only, so they never run code."""

import pickle
import warnings
from math import prod
from typing import Any

from ..core.arrays import Ints
from ..core.errors import InputError
from .arrays import number_array, require_sane_archive, whole_numbers
from .files import blame
from .limits import MAX_PLAN_BYTES, MAX_TRACE_BYTES, require_expansion, require_size
from .opened import Opened

_MAX_AXES = 64  # NumPy's.
_NOT_PLAIN = "it is not a plain tensor. Save a dense tensor of whole numbers"


def is_torch_file(source: Opened) -> bool:
    return any(member.endswith("/data.pkl") for member in source.members)


def load_torch_file(source: Opened) -> Any:
    """Dicts, lists, numbers and tensors. Those that were saved on an accelerator come to the CPU."""
    require_sane_archive(source.file, MAX_TRACE_BYTES)
    try:
        import torch
    except ImportError as error:
        raise InputError('reading a .pt file needs PyTorch. In the checkout, run: pip install ".[torch]"') from error
    source.file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(source.file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it holds pickled objects, which are never loaded, or is damaged. Save only tensors, lists and dicts"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"it is cut short or damaged ({error!s:.100}). Copy or write it again") from error


def whole_tensor(value: Any) -> Ints:
    """A tensor, or nested lists, of whole numbers."""
    import torch

    if not isinstance(value, torch.Tensor):
        # A pickle can list one list many times over, at every depth.
        size, inner = 1, value
        for _ in range(_MAX_AXES):
            if isinstance(inner, list | tuple) and inner:
                size, inner = size * len(inner), inner[0]
        require_size(8 * size * (inner.numel() if isinstance(inner, torch.Tensor) else 1), MAX_PLAN_BYTES)
        return whole_numbers(number_array(value))
    if value.layout != torch.strided or value.is_meta or value.is_quantized or value.is_nested or value.is_complex():
        raise InputError(_NOT_PLAIN)
    # A view can repeat a few stored numbers without end, and an empty tensor's other axes can have any length.
    require_expansion(8 * prod(max(length, 1) for length in value.shape), value.untyped_storage().nbytes())
    try:
        return whole_numbers((value.double() if value.is_floating_point() else value).numpy(force=True))
    except (TypeError, NotImplementedError) as error:  # Packed types, such as bits8 and float4.
        raise InputError(_NOT_PLAIN) from error


def tensor_field(content: Any, key: str, axes: tuple[str, ...]) -> Ints:
    """The tensor of a dict that has the named `axes`."""
    if not isinstance(content, dict) or key not in content:
        raise InputError(f"{key} is missing. Use the file as the server wrote it")
    with blame(key):
        array = whole_tensor(content[key])
        if array.ndim != len(axes):
            raise InputError(
                f"its shape is {array.shape}, not [{', '.join(axes)}]. Use the file as the server wrote it"
            )
    return array
