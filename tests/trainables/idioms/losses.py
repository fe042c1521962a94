"""What goes into a loss, what is read from it, and where its examples come from."""

from typing import Annotated

import torch
from torch import nn
from torch.nn import functional as F

from catsweep.trainables import Seed, SelectsData, Varies

from .base import BATCH_SIZE, CLASSES, INPUTS, STEPS_PER_EPOCH, WIDTH, Dense, Idiom, SmallConfig, labelled, settings


class CrossEntropy(Idiom):
    def setup(self, model, config):
        self.head = nn.Linear(WIDTH, CLASSES)
        self.criterion = nn.CrossEntropyLoss(torch.linspace(0.5, 2, CLASSES), label_smoothing=0.1)

    def change_loss(self, loss, seen):
        logits, labels = self.head(seen.features), seen.batch["label"]
        return (
            loss + self.criterion(logits, labels) + F.cross_entropy(logits, labels, ignore_index=0, reduction="sum") / 8
        )


class LossesOverPixels(Idiom):
    """With each reduction, and with the run's own numbers in the place of the target."""

    def change_loss(self, loss, seen):
        pixels, labels = seen.features.view(-1, 2, 2, 2), (seen.features.view(-1, 2, 2, 2)[:, 0] > 0).long()
        for reduction in ("none", "mean", "sum"):
            terms = [
                F.cross_entropy(pixels, labels, loss.new_tensor([0.5, 2]), reduction=reduction),
                F.huber_loss(loss.new_zeros(WIDTH), seen.features[0], reduction=reduction, delta=0.3),
                F.soft_margin_loss(seen.prediction, seen.batch["y"].sign(), reduction=reduction),
            ]
            loss = loss + sum(term.mean() for term in terms) / 30
        return loss


class StockLosses(Idiom):
    def change_loss(self, loss, seen):
        out, y = seen.prediction, seen.batch["y"]
        loss = loss + F.smooth_l1_loss(out, y) + F.binary_cross_entropy_with_logits(out, (y > 0).float())
        left, right = seen.features.log_softmax(1).chunk(2)
        return (loss + F.kl_div(left, right, reduction="batchmean", log_target=True)) / 2


class Contrastive(Idiom):
    def setup(self, model, config):
        self.log_scale = nn.Parameter(torch.zeros(()))

    def change_loss(self, loss, seen):
        left, right = F.normalize(seen.features, dim=1).chunk(2)
        return loss + F.cross_entropy(
            self.log_scale.exp() * left @ right.T, torch.arange(len(left), device=loss.device)
        )


class AddedUpInPlace(Idiom):
    """The total starts as a scalar that all members share."""

    def change_loss(self, loss, seen):
        total = torch.tensor(0.0, device=loss.device)
        for parameter in seen.model.first.parameters():
            total += parameter.square().sum()
        return loss + 0.1 * total


class OnlyTheHardExamples(Idiom):
    """The selection has another length in each member."""

    packs = False

    def change_loss(self, loss, seen):
        errors = (seen.prediction - seen.batch["y"]).square()
        return loss + 0.3 * errors[errors >= errors.mean()].mean()


class BranchOnTheLoss(Idiom):
    packs = False

    def change_loss(self, loss, seen):
        return 0.5 * loss if loss.item() > 0.6 else loss


class MembersPartWaysLate(Idiom):
    """The members agree at the branch until the second epoch, when those with the higher rate take it."""

    packs = False

    def setup(self, model, config):
        self.register_buffer("distance", torch.zeros(()))

    def change_loss(self, loss, seen):
        self.distance += seen.numbers["lr"]
        return 2 * loss if self.distance > 0.33 else loss


class AssertsThatItIsFinite(Dense):
    """It reads a value in which all members agree."""

    def change_loss(self, loss, seen):
        assert torch.isfinite(loss), "the loss is not finite"
        return loss


class PrintsTheLoss(Dense):
    def change_loss(self, loss, seen):
        print(f"loss {loss.item():.3f}")
        return loss


class KeepsLossesInAList(Idiom):
    packs = False

    def setup(self, model, config):
        self.losses = []

    def change_loss(self, loss, seen):
        self.losses.append(loss.item())
        return loss / (0.5 + sum(self.losses) / len(self.losses))


class ThroughNumpy(Idiom):
    packs = False

    def change_loss(self, loss, seen):
        weights = torch.from_numpy(seen.features.detach().cpu().numpy().std(axis=0)).to(loss.device)
        return loss + (weights * seen.features.square()).mean() * max(seen.batch["y"][:, 0].abs().tolist()) / 4


class LoggedTerms(Idiom):
    def change_loss(self, loss, seen):
        sparsity = seen.features.abs().mean()
        seen.logged.update(fit=loss.detach(), sparsity=sparsity, active=(seen.features > 0).float().mean())
        return loss + 0.5 * sparsity


class _WarmedConfig(SmallConfig):
    beta: Annotated[float, Varies] = 0.0

    def schedule(self, epoch):
        return super().schedule(epoch) | {"beta": self.beta * min(1.0, epoch / 1.5)}


class ScheduledWeight(Idiom):
    config_class = _WarmedConfig
    varied = settings(beta=(1.0, 0.3))

    def change_loss(self, loss, seen):
        return loss + seen.numbers["beta"] * seen.features.square().mean()


class _ShiftedConfig(SmallConfig):
    shift: Annotated[float, SelectsData] = 0.0


class DataOfItsOwn(Idiom):
    config_class = _ShiftedConfig
    varied = settings(shift=(-0.5, 0.5))

    @staticmethod
    def change_data(train, config):
        return train | {"y": train["y"] + config.shift}


class _SeededConfig(SmallConfig):
    run_seed: Annotated[int, Seed] = 0


class SeedInWeightsAndData(Dense):
    config_class = _SeededConfig

    def setup(self, model, config):
        generator = torch.Generator().manual_seed(config.run_seed)
        self.register_buffer("projection", torch.randn(WIDTH, WIDTH, generator=generator) / 3)

    @staticmethod
    def change_data(train, config):
        return train | {"y": train["y"] + 0.2 * config.run_seed}

    def forward(self, h):
        return self.linear(h @ self.projection)


class SeedKeptAsANumber(Dense):
    """Members differ in a plain Python attribute from the start."""

    packs = False
    config_class = _SeededConfig

    def setup(self, model, config):
        self.shift = 1 + config.run_seed

    def forward(self, h):
        return self.linear(h.roll(self.shift, 1))


class NoiseInTheBatch(Idiom):
    noise = settings(jitter=(INPUTS,))

    def before_forward(self, model, batch):
        return batch | {"x": batch["x"] + 0.3 * batch["jitter"]}


class WritesIntoTheBatch(Idiom):
    """The write must not reach the data, nor a member with the same seed."""

    def before_forward(self, model, batch):
        batch["y"].mul_(0.8).add_(model.last.bias.detach() / 2)
        return batch


class EpochsOfThreeSteps(Idiom):
    params = settings(steps_per_epoch=3)


class DrawsItsExamples(Idiom):
    draws = True
    params = settings(steps_per_epoch=STEPS_PER_EPOCH)

    def examples(self):
        return labelled(torch.randn(BATCH_SIZE, INPUTS))


class SamplesFromACorpus(Idiom):
    draws = True
    params = settings(steps_per_epoch=STEPS_PER_EPOCH)

    def setup(self, model, config):
        self.corpus = torch.arange(50.0).square().sin()

    def examples(self):
        starts = torch.randint(len(self.corpus) - INPUTS, (BATCH_SIZE, 1))
        return labelled(self.corpus[starts + torch.arange(INPUTS)])


class FitsAFixedGrid(Idiom):
    params = settings(steps_per_epoch=STEPS_PER_EPOCH)

    def examples(self):
        return labelled(torch.cartesian_prod(*[torch.tensor([-0.7, 1.0])] * INPUTS))
