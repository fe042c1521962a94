"""A model that trains in packs."""

from epochs import spend_epoch
from packs import Toy


class Slow(Toy):
    def evaluate(self, data, config):
        spend_epoch(0.05)
        return super().evaluate(data, config)
