"""Device selection, hardware capabilities and memory checks."""

import ctypes
import platform

import psutil
import torch

from crossface.errors import CrossfaceError


def select_device(name: str = "auto") -> torch.device:
    """Return the torch device for `name`.

    Args:
        name: `auto` (CUDA if available, or else the CPU), `gpu` (CUDA), or a torch device such as `cpu` or `cuda:1`.

    Raises:
        CrossfaceError: If `name` is not a device, or names CUDA and no GPU is available.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device("cuda" if name == "gpu" else name)
    except RuntimeError as error:
        raise CrossfaceError(f"The device must be auto, cpu, cuda, cuda:N or mps (got {name!r}).") from error
    if device.type == "cuda" and not torch.cuda.is_available():
        raise CrossfaceError("PyTorch finds no CUDA GPU here. Check the driver, or use trainer.accelerator=cpu.")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_free_device_memory(device: torch.device) -> int:
    """Return the bytes that torch can still allocate on `device` if it is a CUDA GPU, and else 0."""
    if device.type != "cuda":
        return 0
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def require_memory(byte_count: int, task: str, config_keys: str) -> None:
    """Check that a task can fit in this machine's RAM.

    Args:
        byte_count: The memory that the task needs.
        task: The task's name, which starts the error message.
        config_keys: The config keys that reduce `byte_count`, for the error message.

    Raises:
        CrossfaceError: If `byte_count` exceeds the total physical memory.
    """
    if byte_count > (total_bytes := psutil.virtual_memory().total):
        raise CrossfaceError(
            f"{task} needs {byte_count / 1e9:.0f} GB of memory, and this machine has {total_bytes / 1e9:.0f} GB. "
            f"Use fewer frames (data.frames_per_person on ARL-VTF), or a smaller crop.size, {config_keys}."
        )


def configure_allocator() -> None:
    """Make glibc's malloc reuse large freed blocks. The effect is process-wide, so only the command line calls it.

    By default each large activation gets a new mmap, whose page faults can cost more than the computation.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
