"""Mends the stock layers that vmap gets wrong."""

from functools import partial

import torch
from torch import Tensor, nn


def mend_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.register_forward_pre_hook(_leave_bfloat16)
        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
            layer.register_forward_hook(partial(_freeze_padding, layer.padding_idx))


def _leave_bfloat16(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Under vmap, BatchNorm refuses bfloat16 inputs beside its float32 statistics."""
    return inputs[0].float() if inputs[0].dtype == torch.bfloat16 else inputs[0]


def _freeze_padding(padding: int, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """vmap joins the members' tables into one, and then keeps only the first member's padding row from training."""
    return torch.where((inputs[0] == padding)[..., None], output.detach(), output)
