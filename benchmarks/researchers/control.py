"""Reinforcement learning."""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn import functional as F

from catsweep.trainables import Config, Data, Packable, Varies

from .common import Batch, Numbers, Terms

FEATURES, ARMS = 16, 10
PAYOFFS = torch.randn(FEATURES, ARMS, generator=torch.Generator().manual_seed(0)) / FEATURES**0.5


class ReinforceConfig(Config):
    width: int = 64
    entropy_bonus: Annotated[float, Varies] = 0.01
    lr: float = 3e-3


class Reinforce(Packable):
    """A policy gradient on a contextual bandit, with a learned baseline and a bonus for entropy."""

    config_class = ReinforceConfig

    def __init__(self, config: ReinforceConfig) -> None:
        super().__init__(config)
        self.pulls = config.batch_size
        self.torso = nn.Sequential(
            nn.Linear(FEATURES, config.width), nn.Tanh(), nn.Linear(config.width, config.width), nn.Tanh()
        )
        self.actor, self.critic = nn.Linear(config.width, ARMS), nn.Linear(config.width, 1)

    def play(self) -> tuple[Categorical, Tensor, Tensor, Tensor]:
        """The policy, its actions, their rewards and the rewards that it expected."""
        contexts = torch.randn(self.pulls, FEATURES, device=self.actor.weight.device)
        hidden = self.torso(contexts)
        policy = Categorical(logits=self.actor(hidden))
        actions = policy.sample()
        rewards = (contexts @ PAYOFFS.to(contexts.device)).gather(1, actions[:, None]).squeeze(1)
        return policy, actions, rewards, self.critic(hidden).squeeze(1)

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        policy, actions, rewards, values = self.play()
        advantages = rewards - values.detach()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = (policy.log_prob(actions) * advantages).mean() + numbers["entropy_bonus"] * policy.entropy().mean()
        return {"loss": 0.5 * F.mse_loss(values, rewards) - gain, "reward": rewards.mean()}

    def evaluate(self, data: Data, config: ReinforceConfig) -> Terms:
        return {"reward": self.play()[2].mean()}
