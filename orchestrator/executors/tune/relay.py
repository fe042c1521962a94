"""Between the workers and the process that holds Tune, on a cluster: an actor, on that process's node.

It stands in for a `Spool`. Going through Ray, messages need no port of their own, and have Ray's authentication.
"""

import math
import pickle
import time
from collections.abc import Collection, Iterable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....trainables.limits import Order
from ..protocol import JobReport
from .on_node import Mailbox

ORDER_SECONDS = 0.5


class Relay:
    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        # If it is killed, the runs whose ends it held are trained again.
        options = ray.remote(Mailbox).options(
            num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here
        )
        self.mailbox: Any = options.remote()
        self.orders: dict[int, Order] = {}
        self.asked: tuple[int, float] = -1, 0.0

    def write(self, number: int, events: Iterable[object]) -> None:
        """Each event has arrived before the next is asked for."""
        for event in events:
            self._exchange(number, pickle.dumps(event))

    def order(self, number: int) -> Order:
        if self.asked[0] != number or time.monotonic() - self.asked[1] > ORDER_SECONDS:
            self._exchange(number, None)
        return self.orders.get(number)

    def own_time(self, moment: float) -> float:
        """Returns a moment of the launch's `time.monotonic` by this node's. It errs late, by a round trip at most."""
        return moment - ray.get(self.mailbox.clock.remote()) + time.monotonic() if math.isfinite(moment) else moment

    def _exchange(self, number: int, message: bytes | None) -> None:
        self.orders = {number: ray.get(self.mailbox.put.remote(number, message))}
        self.asked = number, time.monotonic()

    def give(self, number: int, order: Order) -> None:
        self.orders[number] = order

    def take(self, numbers: Collection[int]) -> list[JobReport]:
        """A job that was given up may still be heard from, and is passed over."""
        taken = ray.get(self.mailbox.take.remote(self.orders)) if numbers else []
        return [JobReport(number, pickle.loads(message)) for number, message in taken if number in numbers]

    def forget(self, number: int) -> None:
        self.orders.pop(number, None)
