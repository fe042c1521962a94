"""A function's run in the test's own process, with no worker around it."""

from catsweep.trainables.function import functions
from catsweep.trainables.function.calling import call, outputs_of


class FunctionRun(functions.FunctionRun):
    def __init__(self, function, member, device, limits=None, reported=lambda checkpoint: None):
        super().__init__(member, device, limits, lambda history, checkpoint: reported(checkpoint))
        self.function = function

    def report(self, values, checkpoint=None, is_last=False):
        super().report(outputs_of(values), checkpoint, is_last)

    def train(self):
        return self.end(call(self.function, self.config(), super().report))
