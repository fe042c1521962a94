"""What a launch says of a search: what it is, and how far it has come."""

import itertools
from collections.abc import Iterator, Sequence

from ...analysis.ranking import ranked
from ...analysis.tables.search import describe
from ...analysis.text import count
from ...search_spaces.search.spec import Search
from ..driver.progress import Progress
from .study import Study


def summary(studies: Sequence[Study], runs_left: int) -> str:
    search, seeds = studies[0].search, len(studies[0].sweep.seeds)
    searched = sum(bool(study.region.dimensions) for study in studies)
    what = "points of the grid" if any(study.point for study in studies) else "variants"
    trials = count(search.trials, "trial") + (f" for each of {searched} {what}" if searched > 1 else "")
    aims = " and ".join(f"{'highest' if o.maximize else 'lowest'} {o.metric}" for o in studies[0].goal.objectives)
    proposed = sum(study.candidates.proposed for study in studies)
    parts = [f"a search for the {aims}", f"{trials} on {count(seeds, 'seed')}", f"{proposed:,} proposed so far"]
    if stored := sum(len(study.candidates) for study in studies) - proposed:
        parts.append(f"{count(stored, 'config')} reused from other sweeps")
    bound = "at most " if runs_left and search.confirm_top else ""
    return ", ".join([*parts, f"{bound}{count(runs_left, 'run')} to train"])


def details(study: Study, batch: int) -> Iterator[str]:
    search = study.search
    yield f"the {search.sampler} sampler proposes {count(batch, 'config')} at a time"
    for name in search.parameters:
        dimension = search.regions[0].by_name[name]
        conditions = [f"{p} is {' or '.join(v.raw or v.describe() for v in vs)}" for p, vs in dimension.when.items()]
        yield f"{name}: {dimension.describe()}" + (f", when {' and '.join(conditions)}" if conditions else "")
    yield from (f"required: {describe(requirement)}" for requirement in study.goal.require)
    if search.pruner:
        rungs = ", ".join(map(str, _rungs(search))) or f"{search.pruner.min_epochs}, …"
        yield f"one config in {search.pruner.factor} continues past each of the epochs {rungs}"
    if search.confirm_top:
        fresh = count(len(search.confirm_seeds), "fresh seed")
        yield f"up to {count(search.confirm_top, 'config')} confirmed on {fresh}"


def progress(studies: Sequence[Study], confirming: list[str]) -> Progress:
    """Measures progress in whole runs. A pruned search is expected to take what halving takes on average."""
    search, seeds, ledger = studies[0].search, len(studies[0].sweep.seeds), studies[0].ledger
    epochs, cost = _epochs(search), 1.0
    if search.pruner and (rungs := _rungs(search)):
        spans = itertools.pairwise([0, *rungs, epochs])
        cost = sum((end - start) / epochs / search.pruner.factor**i for i, (start, end) in enumerate(spans))
    trials = int(sum(min(search.trials, study.region.size()) for study in studies))
    total = trials * seeds * cost + len(studies) * search.confirm_top * len(search.confirm_seeds)

    done, judged = sum(1.0 if ledger.result(name) else ledger.claimed.get(name, 0.0) for name in confirming), 0
    for c in (c for study in studies for c in study.candidates if c.trial):
        judged += c.is_judged()
        share = c.rungs[-1] / epochs if c.state == "paused" and epochs else float(c.state != "open")
        done += sum(1.0 if ledger.result(name) else share or ledger.claimed.get(name, 0.0) for name in c.run_ids)

    parts = [f"{judged:,} of {trials:,} trials"]
    scores = [c.score for study in studies for c in study.candidates if c.state == "ended" and c.score]
    if scores and len(search.objectives) == 1 and (best := scores[ranked(scores)[0]]).feasible:
        parts.append(f"best {search.metrics()[0]} {best.means[0]:.4g}")
    if confirming:
        parts.append("confirming")
    return Progress(done, max(total, done / 0.99), ", ".join(parts))


def _epochs(search: Search) -> int:
    """Returns a run's length, or 0 if a function doesn't say."""
    epochs = search.regions[0].example.params.get("epochs")
    return epochs if type(epochs) is int else 0


def _rungs(search: Search) -> list[int]:
    rungs = (search.pruner.min_epochs * search.pruner.factor**i for i in itertools.count()) if search.pruner else ()
    return list(itertools.takewhile(lambda rung: rung < _epochs(search), rungs))
