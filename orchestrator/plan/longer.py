"""Decides whether a stored run is the start of one with more `epochs`."""

from ...analysis.store import Record
from ...trainables.config import Config, first_difference

#: The entries of a record's provenance that the decision rests on.
FACTS = ("ending", "reads_epochs", "schedule_steps")
NO_STATE = "no state was stored for them"


def obstacle(shorter: Record, short: Config, long: Config) -> str | None:
    """Returns why the long config's run would have gone otherwise than the short one's, if it would."""
    facts = shorter.provenance
    if "ending" not in facts:
        return f"{NO_STATE} by the catsweep that trained them"
    if "reads_epochs" in facts:
        return f"the model reads `epochs` ({facts['reads_epochs']}), so its schedule may depend on the length"
    ours, theirs = ({**vars(config), **(config.__pydantic_private__ or {})} for config in (short, long))
    if derived := [name for name in ours if name != "epochs" and ours[name] != theirs.get(name)]:
        return f"the config may compute {derived[0]} from `epochs`"
    if "schedule_steps" in facts and (found := first_difference(short, long, int(facts["schedule_steps"]))):
        kind = "cosine " if found[0] == "lr" and long.lr_schedule == "cosine" else ""
        return f"the {kind}schedule of {found[0]} depends on `epochs`, and differs from epoch {found[1]} on"
    return None
