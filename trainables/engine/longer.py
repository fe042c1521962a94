"""What a run that ends leaves for one with more `epochs`."""

from ..config import Config, first_difference
from .way import Plan


def length_facts(plan: Plan, is_early: bool) -> dict[str, str]:
    """Returns the entries of a run's provenance from which a launch tells whether a longer run starts the same way.

    A run `is_early` if it has stopped or diverged, as a longer one would have.
    """
    facts = {"ending": "early" if is_early else "epochs"}
    if place := plan.length.place or ("`numbers`" if "epochs" in plan.feed.names else ""):
        facts["reads_epochs"] = place
    if plan.length.by_schedule:
        facts["schedule_steps"] = str(plan.feed.steps)
    return facts


def may_go_on(plan: Plan, config: Config) -> bool:
    """Whether a run's state is worth storing. It isn't if a run of twice the length has another schedule."""
    if "reads_epochs" in length_facts(plan, is_early=False):
        return False
    if not plan.length.by_schedule:
        return True
    try:
        return not first_difference(config, config.model_copy(update={"epochs": 2 * config.epochs}), plan.feed.steps)
    except Exception:  # the schedule wasn't written for that length, which is no fault of this run's
        return False
