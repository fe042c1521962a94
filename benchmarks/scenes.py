"""Times the drawing of the renderer's 100,000 training scenes, on one core or on a GPU if there is one.

    python benchmarks/scenes.py

Each of three rounds times the training scenes alone, and then all the data that a pack builds before it trains.
"""

import time

import torch

from catsweep.trainables.engine import claim_device
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.models.renderer.config import RendererConfig
from catsweep.trainables.models.renderer.scenes import build_data, images
from catsweep.trainables.models.renderer.sprites import raw_latents
from catsweep.trainables.models.renderer.supports import sample_support


def main() -> None:
    device, config = claim_device(gpu=torch.cuda.is_available()), RendererConfig()
    build_data(RendererConfig(train_scenes=100, eval_scenes=100), device)  # loads the kernels
    print(f"one {torch.cuda.get_device_name() if device.type == 'cuda' else 'core'}, torch {torch.__version__}")
    for seed in range(3):
        start = time.perf_counter()
        latents = sample_support(config.geometry(), config.train_scenes, torch.Generator().manual_seed(seed))
        size = images(raw_latents(latents).to(device), config.image_size).nbytes
        graphs.wait(device)
        drawn = time.perf_counter()
        build_data(config, device)
        graphs.wait(device)
        print(f"{config.train_scenes:,} scenes: {drawn - start:.2f} s, {size / 1e9:.2f} GB", end="; ")
        print(f"with the held-out scenes and the checks of the support: {time.perf_counter() - drawn:.2f} s")


if __name__ == "__main__":
    main()
