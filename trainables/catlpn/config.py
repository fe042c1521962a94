"""CatLPN's parameters, whose defaults are the paper's, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ..config import Config, Neutral, SelectsData, Varies

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

LONGEST_CHAIN = 4
WAYS = ("chain", "base", "transfer")
#: Table 5's subsets: (steps, how many of them are not the identity).
BLOCKS = ((3, 3), (4, 3), (4, 4))


def _metrics() -> dict[str, Literal["higher", "lower"]]:
    higher = [f"{way}_acc_1" for way in WAYS]
    lower = ["loss", "reconstruction", "kl", "assoc", "identity", "decoder_identity"]
    for k in range(2, LONGEST_CHAIN + 1):
        higher += [f"{way}_acc_{k}{subset}" for way in WAYS for subset in ("", "_seen", "_unseen")]
        higher += [f"last_only_acc_{k}", f"agree_{k}", f"latent_cos_{k}"]
        lower += [f"closure_{k}", f"latent_mse_{k}"]
    for k, blocks in BLOCKS:
        higher += [f"{name}_{k}_block{blocks}" for name in ("chain_acc", "agree", "last_only_acc", "transfer_acc")]
        lower += [f"closure_{k}_block{blocks}"]
    metrics: dict[str, Literal["higher", "lower"]] = {}
    for split in ("test", "val"):
        metrics |= {f"{split}_{name}": "higher" for name in higher}
        metrics |= {f"{split}_{name}": "lower" for name in lower}
    return metrics


class CatLPNConfig(Config):
    metrics: ClassVar[dict[str, Literal["higher", "lower"]]] = _metrics()

    grid_size: Annotated[int, Field(ge=2)] = 5
    symbols: Annotated[int, Field(ge=2, le=256)] = 10
    train_examples: PositiveInt = 50_000
    eval_examples: PositiveInt = 5_000
    data_seed: Annotated[NonNegativeInt, SelectsData] = 0

    architecture: Annotated[Literal["mlp", "attention"], Neutral("mlp")] = "mlp"
    width: PositiveInt = 256
    latents: PositiveInt = 64
    composer: bool = True

    beta: Annotated[NonNegativeFloat, Varies] = 3e-3
    warmup_epochs: Annotated[NonNegativeFloat, Varies] = 20
    lambda_assoc: Annotated[NonNegativeFloat, Varies] = 1
    lambda_identity: Annotated[NonNegativeFloat, Varies] = 1
    lambda_closure: Annotated[NonNegativeFloat, Varies] = 1
    kl_reduction: Literal["mean", "sum"] = "mean"
    closure_gradient: Literal["flow", "stop"] = "flow"
    closure_steps: Annotated[int, Field(ge=2), Neutral(2)] = 2

    epochs: PositiveInt = 300
    batch_size: PositiveInt = 128
    eval_every: PositiveInt = 10

    def schedule(self, epoch: float) -> dict[str, float]:
        share = 1.0 if epoch >= self.warmup_epochs else epoch / self.warmup_epochs
        return super().schedule(epoch) | {"beta": self.beta * share}

    def pack_limit(self, gpu: bool) -> int:
        # A CPU gains from packing only while dispatch outweighs arithmetic.
        return super().pack_limit(gpu) if gpu or self.width * self.batch_size <= 128 * 64 else 8
