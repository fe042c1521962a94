"""Launches in a real Jupyter kernel."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import textwrap

import nbformat
import pandas as pd
import pytest
from manual import PAGES, blocks
from nbclient import NotebookClient

from catsweep.orchestrator.driver.interrupts import Interrupts

pytestmark = pytest.mark.slow

START = """
import logging, os, signal, sys, time
from catsweep.orchestrator import launch

def state():
    descriptor = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(descriptor)
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return descriptor, handlers, os.getcwd(), sys.stdout, sys.stderr, list(sys.path), list(sys.meta_path)
"""


class Recording(NotebookClient):
    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            cell.metadata.setdefault("updates", []).append(message["content"]["data"]["text/plain"])
        return super().process_message(message, cell, index)


@pytest.fixture
def kernel(write, tmp_path):
    """Gives a function that runs cells in a new kernel, and returns them with their outputs."""

    def run(*texts):
        cells = [nbformat.v4.new_code_cell(textwrap.dedent(text)) for text in (START, *texts)]
        for cell in cells:
            cell.metadata.tags = ["raises-exception"] if "# raises" in cell.source else []
        notebook = nbformat.v4.new_notebook(cells=cells)
        Recording(notebook, timeout=200, resources={"metadata": {"path": str(tmp_path)}}).execute()
        return notebook.cells[1:]

    return run


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def shown(cell):
    return [
        output.data for output in cell.outputs if output.output_type == "display_data" and any(output.data.values())
    ]


def runs(name):
    return pd.read_parquet(f"results/{name}/default/runs.parquet")


def test_a_cell_shows_progress_and_tables_and_an_interrupt_saves_what_is_done(kernel):
    function = """
        KERNEL = os.path.abspath("kernel")
        def train(config):
            if config["x"] == 3 and os.path.exists(KERNEL):
                pid = int(open(KERNEL).read())
                os.remove(KERNEL)
                os.kill(pid, signal.SIGINT)
                time.sleep(100)
            for epoch in range(3):
                time.sleep(0.1)
                yield {"y": SCALE * config["x"]}
        """
    sweep = """
        sweep = {"trainable": train, "grid": {"x": [1, 2, 3]}, "variants": {"<i>$a$": {}, "b": {"k": 1}}}
        launch(sweep, no_ray=True)
        """
    again = "print(launch(sweep, no_ray=True), state() == before)"
    setting = "SCALE = 2\nbefore = state()\nopen(KERNEL, 'w').write(str(os.getpid()))"
    *_, stopped, resumed = kernel(function, setting, f"# raises{textwrap.dedent(sweep)}", again)

    assert stopped.outputs[-1].ename == "KeyboardInterrupt"
    assert "Finished runs are stored" in printed(stopped)
    assert "stored=2, trained=4, failed=0, pending=0) True" in printed(resumed)
    assert runs("train").metrics_y.tolist() == [2, 4, 6] * 2
    assert "\\u001b" not in json.dumps(resumed.outputs)
    assert len(printed(resumed).splitlines()) < 8 and "note:" not in printed(resumed)
    assert any(re.match(r"train: \d+%", update) for update in resumed.metadata.updates)
    (table,) = shown(resumed)
    assert "<table>" in table["text/html"] and "&lt;i&gt;$a$" in table["text/html"]
    assert "<i>" not in table["text/html"] and "| b " in table["text/plain"]

    (restarted,) = kernel("SCALE = 2", "# a remark\n" + textwrap.dedent(function), sweep)[-1:]
    assert "nothing to train" in printed(restarted)


def test_an_event_loop_hears_of_a_signal_that_came_during_a_launch():
    async def hear():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        with Interrupts():
            signal.raise_signal(signal.SIGUSR1)
        return await asyncio.wait_for(heard.wait(), 60)

    assert asyncio.run(hear())


@pytest.mark.ray
def test_the_docs_model_trains_on_ray_and_loads_in_another_process(kernel):
    [script] = [text for _, name, text in blocks(PAGES["docs/reference/python.md"]) if name == "regression.py"]
    cell, check = kernel(script, "print(repr(torch.nn.functional.mse_loss(model.net(X), Y).item()))")
    ours = runs("Regressor")
    assert ours.status.tolist() == ["done"] * 6
    assert "\\u001b" not in json.dumps(cell.outputs)
    assert float(printed(check)) == pytest.approx(ours.metrics_mse[0])

    code = f"from catsweep.orchestrator import load_model as f; print(f('results', {ours.run_id[0]!r}).net)"
    assert "Tanh" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
