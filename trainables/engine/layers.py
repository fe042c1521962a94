"""Mends the stock layers that vmap gets wrong."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def mend_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.register_forward_pre_hook(_leave_bfloat16)
        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
            layer.register_forward_hook(partial(_freeze_padding, layer.padding_idx))
        if isinstance(layer, nn.TransformerEncoder):
            layer.register_forward_pre_hook(partial(_trust_the_mask, "is_causal", 3), with_kwargs=True)
        if isinstance(layer, nn.TransformerDecoder):
            layer.register_forward_pre_hook(partial(_trust_the_mask, "tgt_is_causal", 6), with_kwargs=True)


def _leave_bfloat16(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Under vmap, BatchNorm refuses bfloat16 inputs beside its float32 statistics."""
    return inputs[0].float() if inputs[0].dtype == torch.bfloat16 else inputs[0]


def _freeze_padding(padding: int, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """vmap joins the members' tables into one, and then keeps only the first member's padding row from training."""
    return torch.where((inputs[0] == padding)[..., None], output.detach(), output)


def _trust_the_mask(hint: str, position: int, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Without the hint, the layer reads its mask's values to see whether it is causal. The result is the same."""
    return args, kwargs | {hint: False} if len(args) <= position and kwargs.get(hint) is None else kwargs
