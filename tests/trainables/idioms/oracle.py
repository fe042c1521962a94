"""One run in a plain PyTorch loop. It takes from the engine only what defines a run: its seeds and its batches."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from catsweep.trainables import EachEpoch, Packable, Varies
from catsweep.trainables.config import marked, typed
from catsweep.trainables.engine.draws import seeded
from catsweep.trainables.engine.feed import Feed

from .base import as_list, step_all, zero_grads

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Outcome:
    """A run's final parameters and buffers, and its metrics after each epoch."""

    tensors: dict[str, Tensor]
    history: list[dict[str, float]]

    def numbers(self):
        named = {name: tensor.detach().cpu().to_dense() for name, tensor in self.tensors.items()}
        for epoch, metrics in enumerate(self.history, 1):
            named |= {f"{name} of epoch {epoch}": torch.tensor(value).double() for name, value in metrics.items()}
        return named


def plain_run(model_class, member, device=CPU):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return _plain_run(model_class, member, device)


def _plain_run(model_class, member, device):
    config = typed(model_class.config_class, member.params, member.seed)
    with seeded(CPU, "weights", member.seed):
        model = _moved(model_class(config), device)
    fixed = {name: getattr(config, name) for name in marked(type(config), Varies)}
    with seeded(device, "optimizers", member.seed):
        optimizers = model.build_optimizers(fixed) if _has(model, "build_optimizers") else _configured(model, config)
    feed = Feed(model_class, [config], [member.seed], model.noise(), device) if _has(model, "data") else None

    history = []
    for epoch in range(1, config.epochs + 1):
        if feed:
            steps = [feed.one_batch(inputs, 0) for inputs in feed.epoch(epoch - 1)]
        else:
            steps = _steps_without_data(config, fixed, epoch - 1, device)
        with seeded(device, "epoch", member.seed, epoch):
            model.train()
            metrics = _train_epoch(model, config, optimizers, steps)
            for each in as_list(optimizers):
                if isinstance(each, EachEpoch):
                    each.scheduler.step()
        model.eval()
        with torch.no_grad(), seeded(device, "evaluation", member.seed, epoch):
            scores = model.evaluate(feed.data[0] if feed else None, config)
        history.append(metrics | {name: float(value) for name, value in scores.items()})
    return Outcome(dict([*model.named_parameters(), *model.named_buffers()]), history)


def _moved(model, device):
    """With the tensors in its plain attributes, as its author would have to."""
    if device == CPU:
        return model
    copies = {}
    for tensor in tree_leaves([vars(part) for part in model.modules()]):
        if isinstance(tensor, Tensor) and tensor.is_cpu and tensor.is_leaf and tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if storage.resizable():
                copy = copies.setdefault(storage, storage.to(device=device))
                place = tensor.storage_offset(), tensor.shape, tensor.stride()
                tensor.data = tensor.new_empty(0, device=device).set_(copy, *place)
    return model.to(device)


def _has(model, method):
    return getattr(type(model), method, None) is not getattr(Packable, method, None)


def _configured(model, config):
    if config.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), config.lr, config.sgd_momentum, weight_decay=config.weight_decay)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config.optimizer]
    return kind(model.parameters(), config.lr, (config.adam_beta1, config.adam_beta2), weight_decay=config.weight_decay)


def _steps_without_data(config, fixed, epochs_done, device):
    for step in range(config.steps_per_epoch):
        numbers = fixed | config.schedule(epochs_done + step / config.steps_per_epoch)
        yield {}, {name: torch.tensor(value, device=device) for name, value in numbers.items()}


def _train_epoch(model, config, optimizers, steps):
    """Returns the mean of each term, in which a step counts by its number of examples."""
    sums, examples = defaultdict(float), 0
    for batch, numbers in steps:
        if not _has(model, "build_optimizers"):
            optimizers.param_groups[0]["lr"] = numbers["lr"].item()
        size = len(batch["x"]) if batch else 1
        for name, value in _step(model, config, optimizers, batch, numbers).items():
            sums[f"train_{name}"] += size * value.item()
        examples += size
    return {name: total / examples for name, total in sums.items()}


def _step(model, config, optimizers, batch, numbers):
    if not _has(model, "loss"):
        return _as_terms(model.train_step(batch, numbers, optimizers))
    zero_grads(optimizers)
    terms = _as_terms(model.loss(batch, numbers))
    terms["loss"].backward()
    if config.clip_norm is not None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip_norm)
    step_all(optimizers)
    return terms


def _as_terms(result):
    return result if isinstance(result, dict) else {"loss": result}
