import pytest

from catsweep.analysis.results import Results
from catsweep.analysis.store import Entry, History, Manifest, Record, TableLayout, unique_name


@pytest.fixture
def record():
    def record(run_id, metrics=None, **changes):
        fields = {
            "generation": 0,
            "attempt": unique_name(),
            "config_id": "c",
            "trainable": "t",
            "version": "1",
            "config": "{}",
            "seed": 0,
            "status": "done",
            "epoch": 2,
            "seconds": 1.5,
            "setup_seconds": 0.5,
            "history": [(1, {"early": 9.0}), (2, metrics or {})],
            "provenance": {"device": "cpu"},
        }
        fields |= changes
        history = History.of(fields["history"])
        return Record(run_id, **fields | {"history": history, "metrics": history.at(fields["epoch"])})

    return record


@pytest.fixture
def results(record):
    """Each row is (variant, config, an outcome for each seed). An outcome is a score, a dict of metrics or a status."""

    def results(*rows, **layout):
        entries, records, errors = [], {}, {}
        for i, (variant, config, outcomes) in enumerate(rows):
            run_ids = [f"r{i}s{seed}" for seed in range(len(outcomes))]
            seeds = tuple(range(len(outcomes)))
            entries.append(Entry(variant=variant, config_id=f"c{i}", config=config, seeds=seeds, run_ids=run_ids))
            for run_id, outcome in zip(run_ids, outcomes, strict=True):
                if outcome == "failed":
                    errors[run_id] = "Boom"
                elif outcome == "diverged":
                    records[run_id] = record(run_id, {"score": 1e9}, status="diverged")
                elif outcome != "pending":
                    records[run_id] = record(run_id, outcome if isinstance(outcome, dict) else {"score": outcome})
        table = TableLayout(**{"name": "t", "entries": range(len(rows)), "rows": ["variant"]} | layout)
        names = {"launch": unique_name(), "sweep": "a/b", "profile": "quick", "trainable": "t"}
        manifest = Manifest(**names, version="1", code="1", entries=entries, tables=[table], better={"score": "higher"})
        return Results(manifest, records, errors)

    return results
