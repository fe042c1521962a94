"""Gives a pack's calls to the kernels, one at a time, while its step runs in Python.

A replay runs the very same instructions. So a step has the same bits either way, and a pack resumes exactly.
"""

import platform
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..recorder import Use, is_plain
from ..torch_insides import written
from .instructions import Builder, Instruction
from .stretch import Stretch, library
from .translations import may_translate, translate
from .views import Untranslatable, overlap, require


def has_kernels() -> bool:
    """They are built at the first call. Other processors than these have libraries with faster products."""
    features = torch.cpu.get_capabilities()
    is_suited = features.get("avx2") and features.get("fma3") and platform.system() != "Windows"
    return bool(is_suited) and library() is not None


def has_bfloat16_products() -> bool:
    """On a processor with matrix units, the vectors' instruction for them is no faster than float32."""
    is_suited = has_kernels() and not torch.cpu.get_capabilities().get("amx_bf16")
    return is_suited and hasattr(library(), "kernel_bfloat16_product")


@dataclass(frozen=True)
class Translation:
    """Its instructions call the memory of a call "0", "1" and so on."""

    instructions: list[Instruction]
    stretch: Stretch


@dataclass(frozen=True)
class NativeMachine:
    members: int
    threads: int = 1
    #: Whether products round their factors to bfloat16.
    bfloat16: bool = False
    translations: dict[Hashable, Translation | None] = field(default_factory=dict, compare=False)

    def perform(self, op: Any, args: Any, kwargs: Any) -> tuple[Any, Translation | None, list[Tensor]]:
        """Returns the result, the instructions that gave it, and a tensor for each of their names.

        PyTorch goes first, to check the arguments and to lay the result out. The kernels then write over its numbers.
        """
        if not may_translate(op):
            return op._op(*args, **kwargs), None, []
        targets = written(op, args, kwargs)
        before = [target.clone() for target in targets]
        result = op._op(*args, **kwargs)
        memory = _Memory()
        try:
            translation = self._translation(op, memory, args, kwargs, result, targets)
        except Untranslatable:
            translation = None
        if translation:
            for target, values in zip(targets, before, strict=True):
                target.copy_(values)
            translation.stretch.run([storage.data_ptr() for storage in memory.tensors], self.members, self.threads)
        return result, translation, list(memory.tensors.values())

    def _translation(
        self, op: Any, memory: "_Memory", args: Any, kwargs: Any, result: Any, targets: list[Tensor]
    ) -> Translation | None:
        given, named = memory.uses(args), {name: memory.uses(value) for name, value in kwargs.items()}
        outputs = result if isinstance(result, tuple | list) else [result]
        require(targets or all(memory.is_new(output) for output in outputs if output is not None))
        results = memory.uses(outputs)
        key = op, repr((given, named, results))
        if key not in self.translations:
            self.translations[key], builder = None, Builder(self.members, self.bfloat16)
            for target in memory.uses(targets):
                # The kernels go through memory in an order of their own, so a result must spoil no other input.
                require(not any(overlap(target, use) for use in memory.found if use != target))
            translate(builder, op, results, given, named)
            names = [str(place) for place in range(len(memory.tensors))]
            self.translations[key] = Translation(builder.instructions, Stretch(builder.instructions, names))
        return self.translations[key]


class _Memory:
    """Names the storages of one call."""

    def __init__(self) -> None:
        self.tensors: dict[torch.UntypedStorage, Tensor] = {}
        self.names: dict[torch.UntypedStorage, str] = {}
        self.found: list[Use] = []

    def uses(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self.uses, value))
        if not isinstance(value, Tensor):
            return value
        require(is_plain(value) and value.is_cpu and value.numel())
        self.tensors.setdefault(storage := value.untyped_storage(), value)
        self.found.append(Use.of(self.names.setdefault(storage, str(len(self.names))), value))
        return self.found[-1]

    def is_new(self, result: Any) -> bool:
        """Whether it has memory of its own, and fills that."""
        storage = result.untyped_storage() if isinstance(result, Tensor) and is_plain(result) else None
        return storage is not None and storage not in self.tensors and storage.nbytes() == result.nbytes
