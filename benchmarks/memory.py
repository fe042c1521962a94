"""Shows whether a worker's memory stays flat over many runs. Needs Linux.

    python benchmarks/memory.py

One worker trains each sweep. Every run notes the proportional set size of that worker and its descendants, at the same
point in the run. "early" is the median over the second tenth of the runs, by which time everything has been imported,
and "late" over the last tenth. The script fails if a worker grows by more than 15% between the two.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from catsweep.analysis import load
from catsweep.orchestrator import launch

HERE = Path(__file__).absolute().parent
ARRAYS = {"trainable": f"{HERE}/large_function.py:train", "seeds": 100}
SWEEPS: dict[str, dict[str, Any]] = {
    "100 runs that each return 50 MB": ARRAYS,
    "the same, with `isolate: false`": ARRAYS | {"isolate": False},
    "40 packs of a 16 MB model": {
        "trainable": f"{HERE}/large_model.py:Wide",
        "seeds": 2,
        "grid": {"pack": [*range(40)]},
    },
}
MOST_GROWTH = 1.15


def memory_in_order(sweep: dict[str, Any]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(json.dumps(sweep))
        (cluster := Path(folder, "cluster.yaml")).write_text("cluster: {max_cpus: 1, max_gpus: 0}\nsweeps: [s.yaml]")
        outcome = launch(cluster)
        if outcome.failed:
            raise SystemExit(f"{outcome.failed} runs failed")
        return load(outcome.storage, "s").sort_values("metrics_time")["metrics_bytes"].tolist()


def main() -> None:
    rows, growths = ["| sweep | early | late | ratio |", "|---|--:|--:|--:|"], []
    for name, sweep in SWEEPS.items():
        sizes = memory_in_order(sweep)
        tenth = len(sizes) // 10
        early, late = statistics.median(sizes[tenth : 2 * tenth]), statistics.median(sizes[-tenth:])
        growths.append(late / early)
        rows.append(f"| {name} | {early / 1e6:.0f} MB | {late / 1e6:.0f} MB | {late / early:.2f} |")
    print("\n".join(rows))
    if max(growths) > MOST_GROWTH:
        raise SystemExit(f"a worker has grown by more than {MOST_GROWTH - 1:.0%}")


if __name__ == "__main__":
    main()
