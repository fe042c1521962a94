"""CatLPN's parameters, whose defaults are the paper's, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from ...config import Better, Config, Neutral, SelectsData, Varies

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

PAPER_CHAIN, LONGEST_CHAIN = 4, 16
LAWS = ("assoc", "identity", "closure")
WAYS = ("chain", "base", "transfer")
#: Table 5's subsets: (steps, how many of them are not the identity).
BLOCKS = ((3, 3), (4, 3), (4, 4))

RefineSteps = Literal[0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
#: Test-time search is scored after these many steps.
REFINE_MARKS: tuple[int, ...] = get_args(RefineSteps)

#: The parameters' descriptions, which `catsweep list catlpn` prints.
_ABOUT = {
    "grid_size": "The number of cells along each side of a grid.",
    "symbols": "The number of symbols that a cell can hold.",
    "train_examples": "The number of training examples.",
    "eval_examples": "The number of held-out chains in each of val and test.",
    "data_seed": "The seed that draws the data. It is separate from the run's seed.",
    "two_step_data": (
        "Puts examples of two steps into training, so that it sees transposes too. With pairs, an example is a grid "
        "and its result after both steps. With triples, it also has the grid in between, and trains the composer "
        "directly."
    ),
    "two_step_share": "The share of the training examples that have two steps. It needs two_step_data.",
    "architecture": (
        "mlp is the paper's encoder and decoder. attention is not in the paper: it builds in that a transformation "
        "moves cells, so its programs transfer to other grids."
    ),
    "width": "The width of every network's hidden layers.",
    "latents": "The number of dimensions of the latent program z.",
    "composer": (
        "false gives the paper's sequential VAE, which has no composer or structure losses, and decodes step by step."
    ),
    "beta": "The weight of the KL loss after the warm-up.",
    "warmup_epochs": "The KL's weight rises from 0 to beta over this many epochs, a little at every step.",
    "lambda_assoc": "The weight of the associativity loss.",
    "lambda_identity": "The weight of the identity loss.",
    "lambda_closure": "The weight of the closure loss.",
    "weighting": (
        "fixed uses the three lambdas as they are. learned trains those weights, starting from the lambdas. "
        "learned_all also trains a weight for reconstruction + beta * KL."
    ),
    "kl_reduction": "Whether the KL is averaged or summed over the latents.",
    "closure_gradient": "Whether the gradient flows through the closure loss's step-by-step branch.",
    "closure_steps": "The closure loss is the mean over chains of 2 steps up to this many. The paper has 2.",
    "longest_chain": "The longest chain that is scored. It doesn't affect training.",
    "refine_steps": (
        "The steps of test-time search, which fits z to one example pair with Adam. It doesn't affect training, and 0 "
        "turns it off. Every evaluation repeats the search, so consider raising eval_every."
    ),
    "refine_lr": (
        "The learning rate of test-time search. It needs refine_steps. Of 0.03, 0.1, 0.3 and 1, the default did best "
        "on validation examples."
    ),
}


def _metrics() -> dict[str, Better]:
    higher = [f"{way}_acc_1" for way in WAYS]
    lower = ["loss", "reconstruction", "kl", "assoc", "identity", "decoder_identity"]
    for k in range(2, LONGEST_CHAIN + 1):
        higher += [f"{way}_acc_{k}{subset}" for way in WAYS for subset in ("", "_seen", "_unseen")]
        higher += [f"last_only_acc_{k}", f"agree_{k}", f"latent_cos_{k}"]
        lower += [f"closure_{k}", f"latent_mse_{k}"]
    for k, blocks in BLOCKS:
        higher += [f"{name}_{k}_block{blocks}" for name in ("chain_acc", "agree", "last_only_acc", "transfer_acc")]
        lower += [f"closure_{k}_block{blocks}"]
    for s in REFINE_MARKS:
        higher += [f"refined_acc_{s}", f"refined_acc_{s}_unseen", f"refined_fit_{s}", f"blank_acc_{s}"]
    metrics: dict[str, Better] = {}
    for split in ("test", "val"):
        metrics |= {f"{split}_{name}": "higher" for name in higher}
        metrics |= {f"{split}_{name}": "lower" for name in lower}
    return metrics | {f"weight_{law}": "neither" for law in LAWS}


def _metric_needs() -> dict[str, tuple[str, int]]:
    needs = {}
    for name in _metrics():
        number = next((int(part) for part in name.split("_") if part.isdigit()), 0)
        if "_refined_" in name or "_blank_" in name:
            needs[name] = "refine_steps", max(1, number)
        elif number > PAPER_CHAIN:
            needs[name] = "longest_chain", number
    return needs


class CatLPNConfig(Config):
    metrics: ClassVar[dict[str, Better]] = _metrics()
    metric_needs: ClassVar[dict[str, tuple[str, int]]] = _metric_needs()

    grid_size: Annotated[int, Field(ge=2, description=_ABOUT["grid_size"])] = 5
    symbols: Annotated[int, Field(ge=2, le=256, description=_ABOUT["symbols"])] = 10
    train_examples: Annotated[PositiveInt, Field(description=_ABOUT["train_examples"])] = 50_000
    eval_examples: Annotated[PositiveInt, Field(description=_ABOUT["eval_examples"])] = 5_000
    data_seed: Annotated[NonNegativeInt, Field(description=_ABOUT["data_seed"]), SelectsData] = 0
    two_step_data: Annotated[
        Literal["none", "pairs", "triples"], Field(description=_ABOUT["two_step_data"]), Neutral("none")
    ] = "none"
    two_step_share: Annotated[
        float, Field(gt=0, le=1, description=_ABOUT["two_step_share"]), SelectsData, Neutral(0.5)
    ] = 0.5

    architecture: Annotated[Literal["mlp", "attention"], Field(description=_ABOUT["architecture"]), Neutral("mlp")] = (
        "mlp"
    )
    width: Annotated[PositiveInt, Field(description=_ABOUT["width"])] = 256
    latents: Annotated[PositiveInt, Field(description=_ABOUT["latents"])] = 64
    composer: Annotated[bool, Field(description=_ABOUT["composer"])] = True

    beta: Annotated[NonNegativeFloat, Field(description=_ABOUT["beta"]), Varies] = 3e-3
    warmup_epochs: Annotated[NonNegativeFloat, Field(description=_ABOUT["warmup_epochs"]), Varies] = 20
    lambda_assoc: Annotated[NonNegativeFloat, Field(description=_ABOUT["lambda_assoc"]), Varies] = 1
    lambda_identity: Annotated[NonNegativeFloat, Field(description=_ABOUT["lambda_identity"]), Varies] = 1
    lambda_closure: Annotated[NonNegativeFloat, Field(description=_ABOUT["lambda_closure"]), Varies] = 1
    weighting: Annotated[
        Literal["fixed", "learned", "learned_all"], Field(description=_ABOUT["weighting"]), Neutral("fixed")
    ] = "fixed"
    kl_reduction: Annotated[Literal["mean", "sum"], Field(description=_ABOUT["kl_reduction"])] = "mean"
    closure_gradient: Annotated[Literal["flow", "stop"], Field(description=_ABOUT["closure_gradient"])] = "flow"
    closure_steps: Annotated[int, Field(ge=2, description=_ABOUT["closure_steps"]), Neutral(2)] = 2

    longest_chain: Annotated[
        int, Field(ge=PAPER_CHAIN, le=LONGEST_CHAIN, description=_ABOUT["longest_chain"]), Neutral(PAPER_CHAIN)
    ] = PAPER_CHAIN
    refine_steps: Annotated[RefineSteps, Field(description=_ABOUT["refine_steps"]), Neutral(0)] = 0
    refine_lr: Annotated[PositiveFloat, Field(description=_ABOUT["refine_lr"]), Varies, Neutral(0.1)] = 0.1

    epochs: PositiveInt = 300
    batch_size: PositiveInt = 128
    eval_every: PositiveInt = 10

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("two_step_share", "composer", "weighting", "refine_lr")
    @classmethod
    def _has_an_effect(cls, value: object, info: ValidationInfo) -> object:
        name, given = str(info.field_name), info.data
        if value == cls.model_fields[name].default:
            return value
        if name == "two_step_share" and given.get("two_step_data") == "none":
            raise ValueError("two_step_share has no effect without two_step_data. It should be left out")
        if name == "composer" and given.get("two_step_data") == "triples":
            raise ValueError("two_step_data: triples trains the composer. It should be true")
        if name == "weighting" and given.get("composer") is False:
            raise ValueError("with composer: false there are no structure losses to weigh. It should be left out")
        if name == "refine_lr" and given.get("refine_steps") == 0:
            raise ValueError("refine_lr has no effect without refine_steps. It should be left out")
        return value

    def schedule(self, epoch: float) -> dict[str, float]:
        share = 1.0 if epoch >= self.warmup_epochs else epoch / self.warmup_epochs
        return super().schedule(epoch) | {"beta": self.beta * share}

    def pack_limit(self, gpu: bool) -> int:
        # A CPU gains from packing only while dispatch outweighs arithmetic.
        return super().pack_limit(gpu) if gpu or self.width * self.batch_size <= 128 * 64 else 8
