"""The layers that every network is made of, laid out for speed.

The batch comes last, because a product or a softmax whose last dimension is short, such as four symbols, is slow on a
CPU.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class Dense(nn.Linear):
    """A linear layer from (inputs, batch) to (outputs, batch)."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return (self.weight @ input).add_(self.bias[:, None])
        # A GPU's fastest bfloat16 products need sides that are multiples of 8. Compiled, padding is part of the cast.
        outputs, inputs = self.weight.shape
        weight = pad(self.weight, (0, -inputs % 8, 0, -outputs % 8))
        product = weight @ pad(input, (0, 0, 0, -inputs % 8))
        return product[:outputs] + self.bias[:, None].to(product.dtype)


class MLP(nn.Sequential):
    """Two hidden layers with ReLU, and a linear output."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(
            Dense(inputs, width),
            nn.ReLU(inplace=True),
            Dense(width, width),
            nn.ReLU(inplace=True),
            Dense(width, outputs),
        )
