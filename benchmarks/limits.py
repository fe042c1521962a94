"""How long the whole command takes to refuse a file that is over a limit.

    python benchmarks/limits.py

Each time is the median of five rounds. The ratio is to the refusal of a tiny file with an unknown key, which is all
start-up. The script fails if a file isn't refused for being over a limit.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
START = "trainable: slow.py:train\n"
FILES = {
    "an unknown key": START + "seed: 1",
    "2,000,000 runs": START + "seeds: 1000000\ngrid: {a: [1, 2]}",
    "250 KB of values on two axes": START + "grid:\n" + "".join(f"  {a}: {list(range(19_000))}\n" for a in "ab"),
    "250 KB of axes": START + "grid:\n" + "".join(f"  a{i}: [0, 1]\n" for i in range(15_000)),
    "a file of 100 MB": "#" * 10**8,
    "100,000 levels": START + "params: " + "[" * 100_000,
    "40 levels, after 250 KB": START + f"params:\n  a: {[0] * 83_000}\n  b: {'[' * 40}{']' * 40}",
    "aliases for 10^30 values": "a0: &a0 [0]\n"
    + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(30)),
}


def main() -> None:
    seconds: dict[str, list[float]] = {name: [] for name in FILES}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slow.py").write_text("import torch\ndef train(config): ...")
        for _ in range(ROUNDS):
            for name, text in FILES.items():
                Path(folder, "s.yaml").write_text(text)
                command, start = [Path(sys.executable).with_name("catsweep"), "launch", "s.yaml"], time.perf_counter()
                result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                seconds[name].append(time.perf_counter() - start)
                if result.returncode != 2 or ("limit of" not in result.stderr and "unknown key" not in name):
                    sys.exit(f"{name}: {result.stderr}")
    least = statistics.median(seconds["an unknown key"])
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s, {statistics.median(times) / least:.1f}×")


if __name__ == "__main__":
    main()
