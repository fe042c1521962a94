"""Chooses how some runs train: recorded, packed or alone. A pack must first agree with the plain loop."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import torch

from ..config import Config, ReadInPack, Seed, free_fields, marked
from ..events import Notice
from ..outputs import summary
from ..packable import Packable, defines
from .alone import Alone
from .comparison import compare
from .device import is_out_of_memory
from .feed import Feed
from .habits import Habits, observe
from .members.parting import Parted, place_of
from .native.machine import has_bfloat16_products
from .settings import ignored_settings
from .speed.cost import room_on
from .speed.mode import Mode
from .state.surroundings import Surroundings
from .way import Plan

#: The first makes the optimiser's state, two are recorded, and the rest are replayed.
CHECKED_STEPS = 5


class TooLarge(Exception):
    """The runs train faster in packs of at most `most`."""

    def __init__(self, most: int) -> None:
        self.most = most


@dataclass
class _Known:
    """About one shape of a model."""

    habits: Habits
    #: The packs that have agreed with the plain loop: by the mode asked for and what their members differed in, the
    #: mode that they got.
    checked: dict[tuple[Mode, frozenset[str]], Mode] = field(default_factory=dict)


_known: WeakKeyDictionary[type, dict[str, _Known]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Choice:
    plan: Plan
    habits: Habits
    notices: list[Notice]
    shape: str


def shape_of(config: Config, per_seed: Collection[str] = ()) -> str:
    """What the members of a pack have in common."""
    return repr(config.model_dump(exclude={*free_fields(type(config)), *marked(type(config), Seed), *per_seed}))


@contextmanager
def planned(
    model: type[Packable],
    configs: Sequence[Config],
    seeds: Sequence[int],
    device: torch.device,
    mode: Mode,
    cores: int,
    gpu_share: float = 1.0,
) -> Iterator[Choice]:
    """It raises `TooLarge` if the runs shouldn't train together. On the way out, it leaves no trace of them."""
    feed = Feed(model, configs, seeds, {}, device)
    plan, shared = Plan(model, Surroundings(model), feed), configs[0]
    try:
        shape = shape_of(shared)
        if shape not in _known.setdefault(model, {}):
            _known[model][shape] = _Known(observe(plan))
        habits = _known[model][shape].habits
        feed.noise, feed.keyed = habits.noise, habits.hashes_draws
        room = room_on(device, gpu_share)
        is_limited = device.type == "cuda" or type(shared).pack_limit is Config.pack_limit
        if is_limited and len(seeds) > (most := habits.cost.members(room)):
            raise TooLarge(most)
        notices = [Notice(text) for text in (*habits.cautions, *ignored_settings(model, configs, habits.reads))]
        plan = replace(plan, mode=mode, cost=habits.cost, room=room, threads=habits.cost.threads(len(seeds), cores))
        if plan.threads > len(seeds):  # our own kernels give each thread whole members
            plan = replace(plan, mode=mode.without_native())
        yield Choice(_with_precision(plan, habits, notices), habits, notices, shape)
    except ReadInPack as read:
        ways = [repr(getattr(config, str(read))) for config in configs]
        reason = f"config.{read} differs among them, and is read after __init__{place_of(read)}"
        raise Parted(reason, ways, "To pack them, use it only in __init__.") from None
    finally:
        plan.surroundings.restore()


def _with_precision(plan: Plan, habits: Habits, notices: list[Notice]) -> Plan:
    """A model's own step chooses its own, and so does a model that declares the field anew and reads it."""
    float32, config = replace(plan, mode=replace(plan.mode, bfloat16=False)), plan.feed.configs[0]
    is_own_field = type(config).model_fields["precision"].annotation != Config.model_fields["precision"].annotation
    if not defines(plan.model, "loss"):
        return float32
    if config.precision == "bfloat16" and not (is_own_field and "precision" in habits.reads.fields):
        is_shipped = plan.model.__module__.startswith("catsweep.")  # a subclass may compute anything
        in_products = plan.mode.native and is_shipped and plan.model._suits_bfloat16_products(config)
        mode = replace(plan.mode, bfloat16=True, bfloat16_products=in_products and has_bfloat16_products())
        return replace(plan, mode=mode)
    if not plan.mode.bfloat16:
        return float32
    try:
        run = Alone(plan.of([0]))
        with run.epoch(1):
            run.take_step(next(run.feed.epoch(0)))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        notices.append(Notice(f"the step can't run in bfloat16, so it runs in float32: {summary(error)}"))
        return float32
    return plan


def checked_plan(choice: Choice) -> Plan:
    """It raises `Parted` unless two of the runs, as unlike as can be, train in a pack as they do alone."""
    plan, checked = choice.plan, _known[choice.plan.model][choice.shape].checked
    other = max(range(len(plan.feed.seeds)), key=lambda member: (len(_differences(plan.feed, member)), member))
    key = plan.mode, _differences(plan.feed, other) | {"<pack>" if other else "<single>"}
    mode = next(
        (got for (asked, differences), got in checked.items() if asked == key[0] and differences >= key[1]), None
    )
    return replace(plan, mode=mode or checked.setdefault(key, _checked_mode(plan, other, choice.habits.is_opaque)))


def _checked_mode(plan: Plan, other: int, evaluates: bool) -> Mode:
    """Our own kernels slow down a step that keeps its Python. If a pack fails with them, it gets a try without."""
    if plan.mode.native:
        with suppress(Parted):
            comparison = compare(plan.of(sorted({0, other})), CHECKED_STEPS, evaluates)
            if not comparison.mismatch:
                return plan.mode if comparison.replays else plan.mode.without_native()
        plan = replace(plan, mode=plan.mode.without_native())
    try:
        comparison = compare(plan.of(sorted({0, other})), CHECKED_STEPS, evaluates)
    except Parted as parted:
        if parted.ways is None:
            raise
        comparison = compare(plan, CHECKED_STEPS, evaluates)  # to learn the ways of all
    if comparison.mismatch:
        raise Parted(f"{comparison.mismatch.what} comes out differently in a pack")
    if comparison.refusal and not other:
        raise Parted(comparison.refusal)  # a lone run gains only from a recording
    return plan.mode


def _differences(feed: Feed, member: int) -> frozenset[str]:
    """From the first member."""
    first, own = vars(feed.configs[0]), vars(feed.configs[member])
    seed = ["<seed>"] if feed.seeds[member] != feed.seeds[0] else []
    return frozenset([*seed, *(name for name in first if first[name] != own[name])])
