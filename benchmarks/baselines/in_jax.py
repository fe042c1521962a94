"""CatLPN in JAX, written for speed: a whole epoch under `jit` and `scan`, and a pack's runs under `vmap`.

Its initial weights, data, order, noise, schedule and Adam are catsweep's, so that the two do the same work. As in
catsweep's fused model, the batch comes last and independent inputs share a pass through a network. It also computes a
grid's share of the decoder's first layer only once.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

from catsweep.trainables.engine import draws
from catsweep.trainables.engine.building import initial_model
from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.catlpn.model import CatLPN

CPU = torch.device("cpu")
NUMBERS = ("lr", "beta", "lambda_assoc", "lambda_identity", "lambda_closure")
ADAM_EPSILON = 1e-8
#: The settings of XLA that make a step faster on one core. The last leaves only products to its library of kernels.
XLA_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Variant:
    #: How many runs share one `vmap`.
    pack: int
    #: The type of the products' operands. Their sums, the weights and Adam are always float32.
    precision: str

    def __str__(self) -> str:
        return f"JAX, {self.precision}, " + (f"packs of {self.pack}" if self.pack > 1 else "one run at a time")


class Operands(NamedTuple):
    """A matrix of weights in bfloat16, as the forward and the backward pass read it."""

    plain: Array
    transposed: Array


class State(NamedTuple):
    weights: Arrays
    #: XLA's bfloat16 products can't take a transposed left side, and it folds any transposition that it sees into the
    #: product. So each step leaves the next one its operands. There are none in float32.
    operands: dict[str, Operands]
    means: Arrays
    squares: Arrays
    steps: Array


class StepInputs(NamedTuple):
    rows: Array
    epsilon: Array
    numbers: Arrays


def operands_of(weights: Arrays, precision: str) -> dict[str, Operands]:
    if precision == "float32":
        return {}
    matrices = {name: weight.astype(precision) for name, weight in weights.items() if "weight" in name}
    return {name: Operands(matrix, matrix.T) for name, matrix in matrices.items()}


def _dot(a: Array, b: Array, b_axis: int) -> Array:
    return jax.lax.dot_general(a, b, (((1,), (b_axis,)), ((), ())), preferred_element_type=jnp.float32)


@jax.custom_vjp
def product(weight: Array, operands: Operands, x: Array) -> Array:
    """Returns weight @ x. It reads `operands`, and the gradient goes to `weight`."""
    return _product_forward(weight, operands, x)[0]


def _product_forward(weight: Array, operands: Operands, x: Array) -> tuple[Array, tuple[Array, Array]]:
    x = x.astype(operands.plain.dtype)
    return _dot(operands.plain, x, 0), (operands.transposed, x)


def _product_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, None, Array]:
    transposed, x = saved
    grad = grad.astype(x.dtype)
    return _dot(grad, x, 1), None, _dot(transposed, grad, 0)


product.defvjp(_product_forward, _product_backward)


@dataclass(frozen=True)
class Networks:
    """Activations are (features, batch)."""

    weights: Arrays
    operands: dict[str, Operands]

    def times(self, name: str, x: Array) -> Array:
        weight = self.weights[name]
        return product(weight, self.operands[name], x) if self.operands else weight @ x

    def finish(self, network: str, first_product: Array) -> Array:
        """Applies all of a network that follows its first product."""
        hidden = jax.nn.relu(first_product + self.weights[f"{network}.0.bias"])
        hidden = jax.nn.relu(self.times(f"{network}.2.weight", hidden) + self.weights[f"{network}.2.bias"])
        return self.times(f"{network}.4.weight", hidden) + self.weights[f"{network}.4.bias"]

    def encode(self, x: Array, y: Array) -> list[Array]:
        return jnp.split(self.finish("encoder", self.times("encoder.0.weight", jnp.concatenate([x, y]))), 2)

    def decode_each(self, grid: Array, *zs: Array) -> list[Array]:
        """Applies each latent to the same grid in one pass, and computes the grid's share of the first layer once."""
        from_grid = jnp.concatenate([self.times("decoder.0.weight_of_grid", grid)] * len(zs), 1)
        from_latents = self.times("decoder.0.weight_of_latent", jnp.concatenate(zs, 1))
        return jnp.split(self.finish("decoder", from_grid + from_latents), len(zs), 1)

    def compose_each(self, *pairs: tuple[Array, Array]) -> list[Array]:
        inputs = jnp.concatenate([jnp.concatenate(pair) for pair in pairs], 1)
        return jnp.split(self.finish("composer", self.times("composer.0.weight", inputs)), len(pairs), 1)


def mse(a: Array, b: Array) -> Array:
    return jnp.square(a - b).mean()


def loss(weights: Arrays, operands: dict[str, Operands], x: Array, y: Array, inputs: StepInputs) -> Array:
    """The grids x and y are one-hot: (symbols, cells, batch)."""
    networks, numbers, flat = Networks(weights, operands), inputs.numbers, (-1, x.shape[-1])
    mu, log_variance = networks.encode(x.reshape(flat), y.reshape(flat))
    z1 = mu + jnp.exp(log_variance / 2) * inputs.epsilon
    z2, z3, z_id = jnp.roll(z1, 1, 1), jnp.roll(z1, 2, 1), jnp.broadcast_to(weights["z_id"], z1.shape)
    z12, z1_then_id, id_then_z1 = networks.compose_each((z1, z2), (z1, z_id), (z_id, z1))
    right_first, left_first = networks.compose_each((z1, jnp.roll(z12, 1, 1)), (z12, z3))
    first, at_once = (logits.reshape(x.shape) for logits in networks.decode_each(x.reshape(flat), z1, z12))
    log_y1 = jax.nn.log_softmax(first, 0)
    stepwise = networks.decode_each(jnp.exp(log_y1).reshape(flat), z2)[0].reshape(x.shape)
    return (
        -(y * log_y1).mean() * len(y)
        + numbers["beta"] * (jnp.square(mu) + jnp.exp(log_variance) - 1 - log_variance).mean() / 2
        + numbers["lambda_assoc"] * mse(right_first, left_first)
        + numbers["lambda_identity"] * (mse(z1_then_id, z1) + mse(id_then_z1, z1))
        + numbers["lambda_closure"] * mse(jax.nn.softmax(stepwise, 0), jax.nn.softmax(at_once, 0))
    )


def adam(state: State, grads: Arrays, lr: Array, config: CatLPNConfig, precision: str) -> State:
    beta1, beta2, steps = config.adam_beta1, config.adam_beta2, state.steps + 1
    means = {name: beta1 * state.means[name] + (1 - beta1) * grad for name, grad in grads.items()}
    squares = {name: beta2 * state.squares[name] + (1 - beta2) * grad * grad for name, grad in grads.items()}
    rate, correction = lr / (1 - beta1**steps), jax.lax.rsqrt(1 - beta2**steps)
    weights = {
        name: weight - rate * means[name] / (jnp.sqrt(squares[name]) * correction + ADAM_EPSILON)
        for name, weight in state.weights.items()
    }
    return State(weights, operands_of(weights, precision), means, squares, steps)


def train_epoch(
    config: CatLPNConfig, precision: str, state: State, all_inputs: StepInputs, data: Arrays
) -> tuple[State, Array]:
    """Takes a step for each row of `all_inputs`, and also returns the mean loss."""

    def step(state: State, inputs: StepInputs) -> tuple[State, Array]:
        x, y = (jax.nn.one_hot(data[name][inputs.rows].T, config.symbols, axis=0) for name in "xy")
        value, grads = jax.value_and_grad(loss)(state.weights, state.operands, x, y, inputs)
        return adam(state, grads, inputs.numbers["lr"], config, precision), value

    state, losses = jax.lax.scan(step, state, all_inputs)
    return state, losses.mean()


def initial_state(config: CatLPNConfig, seed: int, precision: str) -> State:
    tensors = initial_model(CatLPN, config, seed).state_dict()
    weights = {name: jnp.asarray(tensor.reshape(len(tensor), -1).numpy()) for name, tensor in tensors.items()}
    of_grid, of_latent = jnp.split(weights.pop("decoder.0.weight"), [config.symbols * config.grid_size**2], 1)
    weights |= {"decoder.0.weight_of_grid": of_grid, "decoder.0.weight_of_latent": of_latent}
    zeros = jax.tree.map(jnp.zeros_like, weights)
    return State(weights, operands_of(weights, precision), zeros, zeros, jnp.zeros(()))


def epoch_inputs(config: CatLPNConfig, seed: int, epoch: int) -> StepInputs:
    """Each array has the epoch's steps as its first dimension. The batch size must divide the number of examples."""
    order = draws.order(seed, epoch, config.train_examples, CPU)
    blocks = enumerate(order.split(config.batch_size * draws.NOISE_BLOCK))
    noise = [draws.noise(seed, epoch, i, "epsilon", (len(block), config.latents), CPU) for i, block in blocks]
    rows = order.view(-1, config.batch_size).int()
    schedule = [config.schedule(epoch + step / len(rows)) for step in range(len(rows))]
    numbers = {name: np.float32([now.get(name, getattr(config, name)) for now in schedule]) for name in NUMBERS}
    return StepInputs(rows.numpy(), torch.cat(noise).view(*rows.shape, -1).mT.numpy(), numbers)


class Runs:
    """Runs that differ only in their seeds and `NUMBERS`. Their count must be a multiple of the variant's pack."""

    def __init__(self, variant: Variant, runs: Sequence[tuple[CatLPNConfig, int]]) -> None:
        self.variant, self.runs, config = variant, runs, runs[0][0]
        train: Mapping[str, torch.Tensor] = CatLPN.data(config, CPU).train
        self.data = {name: jnp.asarray(train[name].numpy()) for name in "xy"}
        self.states = self.in_packs([initial_state(*run, variant.precision) for run in runs])
        epoch = functools.partial(train_epoch, config, variant.precision)
        if variant.pack > 1:
            epoch = jax.vmap(epoch, in_axes=(0, 0, None))
        self.train_epoch = jax.jit(epoch, donate_argnums=0, compiler_options=XLA_OPTIONS)

    def in_packs(self, trees: Sequence[Any]) -> list[Any]:
        """Copies the runs' arrays into one tree for each pack. A lone run has no dimension for the pack."""
        size = self.variant.pack

        def joined(*arrays: Array) -> Array:
            return jnp.array(np.stack(arrays) if size > 1 else arrays[0])

        packs = [jax.tree.map(joined, *trees[start : start + size]) for start in range(0, len(trees), size)]
        return jax.block_until_ready(packs)

    def inputs(self, epoch: int) -> list[StepInputs]:
        return self.in_packs([epoch_inputs(*run, epoch) for run in self.runs])

    def train(self, inputs: Sequence[StepInputs]) -> list[float]:
        """Trains every run for one epoch, and returns their mean losses."""
        losses: list[float] = []
        for pack, own in enumerate(inputs):
            self.states[pack], means = self.train_epoch(self.states[pack], own, self.data)
            losses += np.atleast_1d(means).tolist()
        return losses
