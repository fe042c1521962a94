"""Small models from several fields, written as their researchers write them, at the sizes that a laptop sweeps."""

from catsweep.trainables import Packable

from .control import Reinforce
from .generative import Diffusion, Vae, VqVae, WassersteinGan
from .language import AddingGru, Gpt, Grokking, LstmLanguageModel
from .representations import Byol, TopKAutoencoder
from .science import BurgersPinn, GraphNetwork
from .vision import MixupMlp, ResNet

MODELS: dict[str, type[Packable]] = {
    "gpt": Gpt,
    "lstm": LstmLanguageModel,
    "gru": AddingGru,
    "grokking": Grokking,
    "sae": TopKAutoencoder,
    "byol": Byol,
    "gan": WassersteinGan,
    "vqvae": VqVae,
    "diffusion": Diffusion,
    "vae": Vae,
    "resnet": ResNet,
    "mixup": MixupMlp,
    "pinn": BurgersPinn,
    "gnn": GraphNetwork,
    "reinforce": Reinforce,
}
