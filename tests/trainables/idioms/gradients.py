"""Models that take a hand in the backward pass: own functions, recomputation, hooks and gradients of gradients."""

import torch
from torch import nn
from torch.func import functional_call, jacrev, vmap
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from .base import INPUTS, LATE, WIDTH, Dense, Drawing, Idiom


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


class GradientReversal(Dense):
    def forward(self, h):
        return self.linear(_Reverse.apply(h, 0.5))


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        grad = grad.clone()
        grad[x.abs() > 0.5] = 0
        return grad


class SurrogateGradient(Dense):
    def forward(self, h):
        return _Spike.apply(self.linear(h))


class Checkpointing(Dense):
    def forward(self, h):
        return checkpoint(lambda h: self.linear(h).sin(), h, use_reentrant=False)


class ReentrantCheckpointing(Dense):
    def forward(self, h):
        return checkpoint(lambda h: self.linear(h).sin(), h, use_reentrant=True)


class CheckpointingWithDropout(Drawing):
    """The backward pass must draw the same mask again, and leave the generator where it found it."""

    reentrant = False

    def block(self, h):
        return F.dropout(self.linear(h), 0.5, self.training).sin()

    def forward(self, h):
        return F.dropout(checkpoint(self.block, h, use_reentrant=self.reentrant), 0.2, self.training)


class ReentrantCheckpointingWithDropout(CheckpointingWithDropout):
    reentrant = True


class ForwardHooks(Dense):
    def setup(self, model, config):
        self.linear.register_forward_pre_hook(lambda module, args: (args[0].flip(1),))
        self.linear.register_forward_hook(lambda module, args, out: out * module.weight.norm())


class HookThatKeepsActivations(Dense):
    def setup(self, model, config):
        self.kept = {}
        self.linear.register_forward_hook(self.keep)

    def keep(self, module, args, out):
        self.kept["linear"] = out

    def change_loss(self, loss, seen):
        return loss + self.kept.pop("linear").square().mean()


class BackwardHooks(Dense):
    def setup(self, model, config):
        self.linear.register_full_backward_pre_hook(lambda module, grad_out: (2 * grad_out[0],))
        self.linear.register_full_backward_hook(lambda module, grad_in, grad_out: (grad_in[0].flip(1),))


class HookOnAParameter(Dense):
    def setup(self, model, config):
        self.linear.weight.register_hook(lambda grad: 0.5 * grad / (grad.norm() + 0.01))


class HookOnAnActivation(Dense):
    def forward(self, h):
        out = self.linear(h)
        if out.requires_grad:
            out.register_hook(lambda grad: grad.clamp(-0.005, 0.005))
        return out


class HookAfterAccumulation(Dense):
    def setup(self, model, config):
        self.linear.weight.register_post_accumulate_grad_hook(self.add_decay)

    @staticmethod
    def add_decay(weight):
        weight.grad.add_(weight.detach(), alpha=0.3)


class GradientPenalty(Idiom):
    def setup(self, model, config):
        self.critic = nn.Sequential(nn.Linear(WIDTH, 4), nn.Softplus(), nn.Linear(4, 1, bias=False))

    def change_loss(self, loss, seen):
        out = self.critic(seen.features)
        (slope,) = torch.autograd.grad(out, seen.features, torch.ones_like(out), create_graph=True)
        return loss + (slope.norm(dim=1) - 1).square().mean()


class SecondDerivative(Idiom):
    def setup(self, model, config):
        self.field = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))

    def change_loss(self, loss, seen):
        t = torch.linspace(-1, 1, 5, device=loss.device)[:, None].requires_grad_()
        u = self.field(t)
        (velocity,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
        return loss + 0.3 * (acceleration + u - t).square().mean()


class JacobianByTorchFunc(Idiom):
    packs = False

    def setup(self, model, config):
        self.weight = nn.Parameter(torch.randn(2, INPUTS))

    def change_loss(self, loss, seen):
        jacobians = vmap(jacrev(lambda x: (self.weight @ x).tanh()))(seen.batch["x"])
        return loss + jacobians.square().mean()


class InnerLoop(Idiom):
    """One step of MAML."""

    def setup(self, model, config):
        self.head = nn.Linear(WIDTH, 1)

    def change_loss(self, loss, seen):
        weights, y = dict(self.head.named_parameters()), seen.batch["y"]
        grads = torch.autograd.grad(F.mse_loss(self.head(seen.features), y), weights.values(), create_graph=True)
        adapted = {name: weight - 0.05 * grad for (name, weight), grad in zip(weights.items(), grads, strict=True)}
        return loss + 0.3 * F.mse_loss(functional_call(self.head, adapted, seen.features), y)


class FrozenForOnePass(Dense):
    def forward(self, h):
        self.linear.requires_grad_(False)
        frozen = self.linear(h)
        self.linear.requires_grad_(True)
        return frozen + self.linear(h.flip(1))


class UnfrozenLate(Dense):
    def setup(self, model, config):
        self.linear.requires_grad_(False)
        self.steps = 0

    def before_forward(self, model, batch):
        self.steps += 1
        if self.steps == 3:
            self.linear.bias.requires_grad = True
        if self.steps == LATE:
            self.linear.weight.requires_grad = True
        return batch
