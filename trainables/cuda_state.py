"""What has become of CUDA in this process. Asking imports no torch, and starts no CUDA."""

import sys
from typing import Any


def started_cuda() -> Any:
    """Returns `torch.cuda` if this process has used a GPU, and else None."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def is_cuda_broken() -> bool:
    """Whether an error, such as a device-side assert, has left CUDA unusable for the rest of this process's life."""
    try:
        if cuda := started_cuda():
            cuda.synchronize()
    except RuntimeError:
        return True
    return False


def needs_new_process() -> bool:
    """Whether further runs should train elsewhere, because CUDA is broken here, or can't give memory back."""
    graphs = sys.modules.get(f"{__package__}.engine.speed.graphs")  # without it, nothing has been captured
    return is_cuda_broken() or (graphs is not None and graphs.has_spoilt_the_process())
