"""Array backends: NumPy on the CPU, or PyTorch through the array API.

Arrays of shape (rows, rows) or (classes, rows) are stored on the device. Small arrays that drive
control flow stay in NumPy. `FloatArray` annotates both.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType, IntArray
from klrbench.compute.threads import split_into_blocks
from klrbench.errors import InputError

# NumPy blocks are sized for the CPU cache. Saturating a GPU requires much larger blocks.
TENSOR_BLOCK_FACTOR = 16


class DeviceError(InputError, ValueError):
    """An unknown, unavailable or misconfigured device. Estimator callers expect a ValueError."""


@contextmanager
def translate_gpu_memory_error() -> Iterator[None]:
    """Re-raise PyTorch's out-of-memory RuntimeError as a MemoryError that lists the remedies."""
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        hint = "use fewer rows, fewer Nyström centres, a GPU with more memory, or device 'cpu'"
        raise MemoryError(f"the GPU ran out of memory; {hint}") from error


def get_namespace(array: FloatArray) -> Any:
    """Return the array API namespace of `array`: NumPy or PyTorch."""
    return np if isinstance(array, np.ndarray) else _import_torch()


def _import_torch() -> Any:
    import array_api_compat.torch

    return array_api_compat.torch


def to_numpy(array: Any) -> Any:
    """Convert a PyTorch tensor to a NumPy array. Return any other object unchanged."""
    return array.detach().cpu().numpy() if hasattr(array, "detach") else array


def convert_like(values: FloatArray, reference: FloatArray) -> FloatArray:
    """Convert `values` to the device and dtype of `reference`, copying only if necessary."""
    return get_namespace(reference).asarray(values, dtype=reference.dtype, device=reference.device)


def cast_array(array: FloatArray, dtype: FloatType) -> FloatArray:
    """Cast `array` to the NumPy type `dtype` on its own device, copying only if necessary."""
    xp = get_namespace(array)
    return xp.asarray(array, dtype=getattr(xp, dtype.__name__))


def copy_array(array: FloatArray) -> FloatArray:
    """Return a copy of `array` on the same device."""
    return get_namespace(array).asarray(array, copy=True)


def multiply_into(out: FloatArray, left: FloatArray, right: FloatArray) -> None:
    """Write `left @ right` to `out`, which may be a view."""
    if isinstance(out, np.ndarray):
        np.matmul(left, right, out=out)
    else:
        # PyTorch's `out=` does not support every view.
        out[...] = left @ right


@dataclass(frozen=True)
class Device:
    """A compute device. `cpu` uses NumPy; `cuda`, `cuda:N` and `torch-cpu` use PyTorch."""

    name: str = "cpu"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|torch-cpu|cuda(:(0|[1-9]\d?))?", self.name):
            raise DeviceError(
                f"unknown device {self.name!r}; expected 'cpu', 'cuda' or 'cuda:N', where N is "
                "the GPU index"
            )

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def _namespace(self) -> Any:
        return np if self.name == "cpu" else _import_torch()

    @property
    def _backend_device(self) -> str:
        return self.name.removeprefix("torch-")

    def check_available(self) -> "Device":
        """Return `self`, or raise `DeviceError` if this process cannot use the device."""
        if self.name == "cpu":
            return self
        try:
            cuda = _import_torch().cuda
        except ImportError as error:
            raise DeviceError(
                f"device {self.name!r} requires PyTorch ({error}); install klrbench with its "
                "'gpu' extra: pip install \".[gpu]\" in a clone of the repository"
            ) from error
        if self.is_gpu:
            gpu_index, gpu_count = int(self.name.partition(":")[2] or 0), cuda.device_count()
            if gpu_index >= gpu_count:
                raise DeviceError(
                    f"device {self.name!r} is not available: PyTorch detects {gpu_count} CUDA "
                    "devices. Use device 'cpu', or check the driver and that PyTorch was built "
                    "with CUDA"
                )
            # A worker thread starts without a CUDA context. PyTorch sets one and emits a warning.
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS, but there was no current")
        # The solver's rounding error bounds assume full float32 precision, which TF32 lacks.
        probe = self.put_array(np.eye(128) * (1 + 2.0**-20), np.float32)
        if float((probe @ probe)[0, 0]) == 1:
            raise DeviceError(
                f"PyTorch uses reduced precision for float32 matrix products on device "
                f"{self.name!r}; call torch.set_float32_matmul_precision('highest')"
            )
        return self

    def get_free_bytes(self) -> float:
        """Return the free GPU memory, or infinity for a CPU.

        Memory used by other processes is excluded. Memory reserved by this process's PyTorch
        allocator counts as free.
        """
        if not self.is_gpu:
            return float("inf")
        cuda, index = _import_torch().cuda, self.name if ":" in self.name else None
        return cuda.mem_get_info(index)[0] + cuda.memory_reserved(index)

    def put_array(self, array: FloatArray | IntArray, dtype: FloatType | None = None) -> FloatArray:
        """Transfer the NumPy `array` to this device, cast to `dtype` if given."""
        return self._namespace.asarray(np.asarray(array, dtype), device=self._backend_device)

    def allocate_array(self, shape: tuple[int, ...], dtype: FloatType) -> FloatArray:
        """Return an uninitialised array of `shape` and `dtype` on this device."""
        xp = self._namespace
        return xp.empty(shape, dtype=getattr(xp, dtype.__name__), device=self._backend_device)

    def scale_block_size(self, cpu_block_size: int) -> int:
        """Return the block size on this device that corresponds to `cpu_block_size` in NumPy."""
        return cpu_block_size if self.name == "cpu" else cpu_block_size * TENSOR_BLOCK_FACTOR

    def split_into_blocks(self, length: int, cpu_block_size: int) -> list[slice]:
        """Return slices that cover `range(length)`, with the block size scaled for this device."""
        return split_into_blocks(length, self.scale_block_size(cpu_block_size))


CPU = Device()
