"""Generative models: a GAN, two autoencoders and a diffusion model."""

import math
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from catsweep.trainables import Config, Data, Packable, Varies

from .common import Batch, Numbers, Terms, images, ring


def mlp(inputs: int, width: int, outputs: int, activation: type[nn.Module]) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, outputs)
    )


class GanConfig(Config):
    width: int = 64
    latents: int = 8
    critic_steps: int = 5
    penalty: Annotated[float, Varies] = 10.0
    batch_size: int = 128
    lr: float = 2e-4


class WassersteinGan(Packable):
    """A critic with a gradient penalty, and a generator that moves at every fifth step."""

    config_class = GanConfig

    def __init__(self, config: GanConfig) -> None:
        super().__init__(config)
        self.latents, self.critic_steps, self.steps = config.latents, config.critic_steps, 0
        self.generator = mlp(config.latents, config.width, 2, nn.ReLU)
        self.critic = mlp(2, config.width, 1, nn.LeakyReLU)

    @staticmethod
    def data(config: GanConfig, device: torch.device) -> Data:
        return ring(device)

    def sample_like(self, real: Tensor) -> Tensor:
        return self.generator(torch.randn(len(real), self.latents, device=real.device))

    def gradient_penalty(self, real: Tensor, fake: Tensor) -> Tensor:
        share = torch.rand(len(real), 1, device=real.device)
        between = (share * real + (1 - share) * fake).requires_grad_(True)
        scores = self.critic(between)
        (slopes,) = torch.autograd.grad(scores, between, torch.ones_like(scores), create_graph=True)
        return ((slopes.norm(2, dim=1) - 1) ** 2).mean()

    def build_optimizers(self, numbers: Numbers) -> list[torch.optim.Optimizer]:
        players = self.generator, self.critic
        return [torch.optim.Adam(player.parameters(), lr=numbers["lr"], betas=(0.5, 0.9)) for player in players]

    def train_step(self, batch: Batch, numbers: Numbers, optimizers: list[torch.optim.Optimizer]) -> Terms:
        for_generator, for_critic = optimizers
        real = batch["x"]
        fake = self.sample_like(real).detach()
        distance = self.critic(real).mean() - self.critic(fake).mean()
        loss = numbers["penalty"] * self.gradient_penalty(real, fake) - distance
        for_critic.zero_grad()
        loss.backward()
        for_critic.step()
        self.steps += 1
        if self.steps % self.critic_steps == 0:
            for_generator.zero_grad()
            (-self.critic(self.sample_like(real)).mean()).backward()
            for_generator.step()
        return {"loss": loss, "distance": distance}

    def evaluate(self, data: Data, config: GanConfig) -> Terms:
        real = data.held_out["x"]
        return {"nearest": torch.cdist(real, self.sample_like(real)).min(1).values.mean()}


class Codebook(nn.Module):
    """Each code is a moving average of the vectors that chose it."""

    def __init__(self, codes: int, width: int, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("codes", 0.1 * torch.randn(codes, width))
        self.register_buffer("sums", self.codes.clone())
        self.register_buffer("counts", torch.ones(codes))

    def forward(self, z: Tensor) -> Tensor:
        flat = z.detach().reshape(-1, z.shape[-1])
        distances = flat.pow(2).sum(1, keepdim=True) - 2 * flat @ self.codes.T + self.codes.pow(2).sum(1)
        nearest = distances.argmin(1)
        quantised = F.embedding(nearest, self.codes).view_as(z)
        if self.training:
            chosen = F.one_hot(nearest, len(self.codes)).float()
            self.counts.mul_(self.decay).add_(chosen.sum(0), alpha=1 - self.decay)
            self.sums.mul_(self.decay).add_(chosen.T @ flat, alpha=1 - self.decay)
            self.codes.copy_(self.sums / (self.counts[:, None] + 1e-5))
        return quantised


class VqVaeConfig(Config):
    channels: int = 32
    code_width: int = 16
    codes: int = 64
    commitment: Annotated[float, Varies] = 0.25
    batch_size: int = 32


class VqVae(Packable):
    """Convolutions on 16 × 16 images, around a straight-through quantiser."""

    config_class = VqVaeConfig

    def __init__(self, config: VqVaeConfig) -> None:
        super().__init__(config)
        wide, narrow = config.channels, config.channels // 2
        self.encoder = nn.Sequential(
            nn.Conv2d(1, narrow, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(narrow, wide, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(wide, config.code_width, 1),
        )
        self.codebook = Codebook(config.codes, config.code_width)
        self.decoder = nn.Sequential(
            nn.Conv2d(config.code_width, wide, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(narrow, 1, 4, stride=2, padding=1),
        )

    @staticmethod
    def data(config: VqVaeConfig, device: torch.device) -> Data:
        return images(device, channels=1, size=16)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = self.encoder(x).permute(0, 2, 3, 1)
        quantised = self.codebook(z)
        passed = z + (quantised - z).detach()
        return F.mse_loss(self.decoder(passed.permute(0, 3, 1, 2)), x), F.mse_loss(z, quantised)

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        error, commitment = self(batch["x"])
        return {"loss": error + numbers["commitment"] * commitment, "reconstruction": error}

    def evaluate(self, data: Data, config: VqVaeConfig) -> Terms:
        return {"val_mse": self(data.held_out["x"])[0]}


class Denoiser(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = mlp(2 + 32, width, 2, nn.SiLU)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        frequencies = torch.exp(-math.log(10_000) * torch.arange(16, device=x.device) / 16)
        angles = t[:, None].float() * frequencies
        return self.net(torch.cat([x, angles.sin(), angles.cos()], dim=1))


class DiffusionConfig(Config):
    width: int = 128
    timesteps: int = 200
    batch_size: int = 128


class Diffusion(Packable):
    """Predicts the noise on points of the plane. A moving average of the weights is what is scored."""

    config_class = DiffusionConfig

    def __init__(self, config: DiffusionConfig) -> None:
        super().__init__(config)
        self.denoiser = Denoiser(config.width)
        self.average = AveragedModel(self.denoiser, multi_avg_fn=get_ema_multi_avg_fn(0.995))
        self.register_buffer("alpha_bar", torch.cumprod(1 - torch.linspace(1e-4, 0.05, config.timesteps), dim=0))

    @staticmethod
    def data(config: DiffusionConfig, device: torch.device) -> Data:
        return ring(device)

    def denoising_error(self, denoiser: nn.Module, x: Tensor) -> Tensor:
        t = torch.randint(len(self.alpha_bar), (len(x),), device=x.device)
        noise, kept = torch.randn_like(x), self.alpha_bar[t].unsqueeze(1)
        return F.mse_loss(denoiser(kept.sqrt() * x + (1 - kept).sqrt() * noise, t), noise)

    def build_optimizers(self, numbers: Numbers) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.denoiser.parameters(), lr=numbers["lr"])

    def train_step(self, batch: Batch, numbers: Numbers, optimizer: torch.optim.Optimizer) -> Tensor:
        loss = self.denoising_error(self.denoiser, batch["x"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        self.average.update_parameters(self.denoiser)
        return loss

    def evaluate(self, data: Data, config: DiffusionConfig) -> Terms:
        return {"val_loss": self.denoising_error(self.average, data.held_out["x"])}


class VaeConfig(Config):
    width: int = 64
    latents: int = 8
    beta: Annotated[float, Varies] = 1.0


class Vae(Packable):
    """Written with torch.distributions, on binary 8 × 8 images."""

    config_class = VaeConfig

    def __init__(self, config: VaeConfig) -> None:
        super().__init__(config)
        self.encoder = mlp(64, config.width, 2 * config.latents, nn.ReLU)
        self.decoder = mlp(config.latents, config.width, 64, nn.ReLU)

    @staticmethod
    def data(config: VaeConfig, device: torch.device) -> Data:
        return images(device, channels=1, size=8)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x = image.flatten(1).round()
        mean, scale = self.encoder(x).chunk(2, dim=1)
        posterior = Normal(mean, F.softplus(scale) + 1e-4)
        prior = Normal(torch.zeros_like(mean), torch.ones_like(mean))
        likelihood = Bernoulli(logits=self.decoder(posterior.rsample()))
        return -likelihood.log_prob(x).sum(1).mean(), kl_divergence(posterior, prior).sum(1).mean()

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        distortion, rate = self(batch["x"])
        return {"loss": distortion + numbers["beta"] * rate, "kl": rate}

    def evaluate(self, data: Data, config: VaeConfig) -> Terms:
        distortion, rate = self(data.held_out["x"])
        return {"elbo": -distortion - rate}
