"""The speed-ups that a pack's steps may use."""

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Mode:
    """How steps run. `compiler` is a backend of torch.compile, and `thrifty` leaves it unused where work is short."""

    bfloat16: bool = False
    compiler: str | None = None
    graph: bool = False
    #: Whether to replay a recording, on a CPU.
    replay: bool = False
    #: Whether that runs in our own kernels where the processor has them, and may pause for schedulers.
    native: bool = False
    #: Whether those kernels round the factors of a product to bfloat16, which a pack then does in place of autocast.
    bfloat16_products: bool = False
    thrifty: bool = False
    scores_together: bool = False

    @staticmethod
    def best(device: torch.device, bfloat16: bool) -> "Mode":
        """The device's fastest. `bfloat16` says whether the runs allow it.

        A CPU stays in float32, because bfloat16 has not been shown to be as accurate (see benchmarks/precision.py).
        """
        if device.type != "cuda":
            return Mode(replay=True, native=True)  # torch.compile takes minutes for a CPU, and gains little
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Mode(bfloat16 and has_bfloat16, "inductor", graph=True, thrifty=True, scores_together=True)

    def without_native(self) -> "Mode":
        return replace(self, native=False, bfloat16_products=False)

    @property
    def records(self) -> bool:
        return bool(self.compiler or self.graph or self.replay)

    def __str__(self) -> str:
        base = "compiled" if self.compiler else "eager"
        return base + ("+graph" if self.graph else "") + ("+replay" if self.replay else "")
