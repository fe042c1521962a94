"""Whether this process's torch can train on its GPU, and if not, what would cure that."""

import ctypes
import warnings
from collections.abc import Iterator

import torch

from .outputs import summary

#: What must be free beside CUDA's own context, for cuBLAS, cuDNN and a small pack.
LEAST_FREE_BYTES = 256 * 2**20

_OTHER_BUILD = "as with `CATSWEEP_TORCH=cu126 scripts/install` (see docs/reference/installing.md)"
_FREE_IT = "End the programs that use it, which `nvidia-smi` lists"


class UnfitGpu(RuntimeError):
    """Its text gives the cause and the cure."""


def allotted_gpu() -> torch.device:
    """Returns the GPU that this process was given. It raises `UnfitGpu` if torch finds none."""
    if not torch.backends.cuda.is_built():
        raise UnfitGpu(
            f"torch {torch.__version__} is a build without CUDA. Install one with CUDA, as with "
            "`CATSWEEP_TORCH=cu130 scripts/install` (see docs/reference/installing.md)"
        )
    try:
        return torch.device("cuda", torch.cuda.current_device())
    except RuntimeError as error:
        raise UnfitGpu(_driver_problem() or _other_problem(error)) from error


def gpu_problem() -> str | None:
    """Computes on the GPU, and says what is wrong with it. This leaves a CUDA context in the process."""
    with warnings.catch_warnings(action="ignore"):  # torch warns of what the result explains
        try:
            device = allotted_gpu()
        except UnfitGpu as error:
            return str(error)
        try:
            ones = torch.ones(8, 8, device=device, dtype=torch.float32)
            total = (ones @ ones).sum(dtype=torch.float32).item()
            torch.cuda.empty_cache()
            free, whole = torch.cuda.mem_get_info(device)
        except RuntimeError as error:
            return _architecture_problem(device) or _other_problem(error)
    if total != 8**3:
        return f"it computes {total} for a sum that should be {8**3}. Have its hardware checked"
    if free < LEAST_FREE_BYTES:
        return f"it is full, with {free / 2**20:,.0f} MiB free of {whole / 2**20:,.0f}. {_FREE_IT}"
    return None


def examine() -> Iterator[str | None]:
    """`gpu_problem`, as the task of a process that ends afterwards."""
    yield gpu_problem()


def _driver_problem() -> str | None:
    """A driver runs the builds for its own major version of CUDA, and for earlier ones."""
    if torch.version.cuda is None:  # a build for ROCm
        return None
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (
            "the library of NVIDIA's driver, libcuda.so.1, can't be loaded. Install the driver, or add that library's "
            "folder to LD_LIBRARY_PATH"
        )
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    if not 0 < major < int(torch.version.cuda.partition(".")[0]):
        return None
    return (
        f"its driver supports CUDA {major}.{minor}, and torch {torch.__version__} is built for CUDA "
        f"{torch.version.cuda}. Update the driver, or install a torch for an older CUDA, {_OTHER_BUILD}"
    )


def _architecture_problem(device: torch.device) -> str | None:
    """A kernel runs on GPUs of its own major version, from its minor version on."""
    names = (name.removeprefix("sm_").rstrip("af") for name in torch.cuda.get_arch_list() if name.startswith("sm_"))
    built = sorted({divmod(int(name), 10) for name in names})
    if not built:
        return None
    own = torch.cuda.get_device_capability(device)
    if any(major == own[0] and minor <= own[1] for major, minor in built):
        return None
    cure = f"an older CUDA, {_OTHER_BUILD}" if own < built[0] else "a newer CUDA (see docs/reference/installing.md)"
    return (
        f"the {torch.cuda.get_device_name(device)} has compute capability {own[0]}.{own[1]}, and torch "
        f"{torch.__version__} has kernels for {', '.join(f'{major}.{minor}' for major, minor in built)}. "
        f"Install a torch for {cure}"
    )


def _other_problem(error: RuntimeError) -> str:
    if any(sign in str(error) for sign in ("out of memory", "ALLOC_FAILED", "busy or unavailable")):
        return f"it is full or busy ({summary(error)}). {_FREE_IT}"
    return f"torch raises {summary(error).rstrip('.')}. Check that `nvidia-smi` lists it without errors"
