"""A command as a function: its arguments, its metrics and its files, with real programs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, closing
from pathlib import Path

import pytest
from commands import alive, wait_until

from catsweep.orchestrator.lookup.commands import find_command
from catsweep.trainables.command.metrics_file import MetricsFile
from catsweep.trainables.function.calling import ExplainedFailure

REPORT = """
import json, os, sys
def report(**metrics):
    with open(os.environ["CATSWEEP_METRICS"], "a") as file:
        print(json.dumps(metrics), file=file)
"""
TEXTS = ["a b", "it's", '"q"', "a;b", "$(touch x)", "{lr}", "{{", "a\nb", "", "-x", "é,1", "1e3", "true", "a=b", "\\"]


def command(text, folder="."):
    return find_command(text, Path(folder))[0]


def reports(trainable, folder="run", **config):
    os.makedirs(folder, exist_ok=True)
    with chdir(folder):
        return list(trainable.load()(config))


def failure(trainable):
    with pytest.raises(ExplainedFailure) as caught:
        reports(trainable)
    return caught.value.raised


def test_a_value_stays_one_argument_and_the_program_has_no_input(write):
    write("t.py", REPORT + "report(x=1, words=sys.argv[1:], input=sys.stdin.read())")
    values = {f"v{i}": text for i, text in enumerate(TEXTS)}
    words = " ".join(f"{{{name}}} --o={{{name}}}" for name in values)
    trainable = command(f"python t.py {words} \\\n '{{{{a}}}} | {{o.lr}}' {{a.b}}")
    [report] = reports(trainable, **values, o={"lr": 0.1 + 0.2}, **{"a.b": [1, None, "x"]})
    expected = [word for text in TEXTS for word in (text, f"--o={text}")]
    assert report == {"x": 1, "input": "", "words": [*expected, "{a} | 0.30000000000000004", '[1,null,"x"]']}


ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--batch-size", type=int, default=7)
parser.add_argument("--layers", type=int, nargs="*")
parser.add_argument("--name")
parser.add_argument("--fast", action="store_true")
parser.add_argument("--no-bias", dest="bias", action="store_false")
parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--naive", type=bool, default=True)
report(**vars(parser.parse_args()))
"""


@pytest.mark.parametrize("flag", [True, False])
def test_argparse_reads_back_each_value(write, flag):
    write("t.py", REPORT + ARGPARSE)
    words = "--lr {lr} {--batch-size} {--layers} {--name} {--fast} {--no-bias} {--amp} {--no-amp} --naive {naive}"
    config = {"lr": -1e-05, "layers": [64, 32], "name": "-x y"} | dict.fromkeys(["fast", "bias", "amp", "naive"], flag)
    [report] = reports(command(f"python t.py {words}"), **config, batch_size=32 if flag else None)
    assert report == config | {"batch_size": 32 if flag else 7}


@pytest.mark.parametrize(
    ("words", "params", "said"),
    [
        ("--fast {fast}", {"fast": False}, "write {--fast}"),
        ("{--amp}", {"amp": False}, "Add {--no-amp}"),
        ("--naive={naive}", {"naive": "no"}, "would read 'no' as true"),
        ("--lr {rl} {lrr}", {"rl": 1, "lr": 1}, "{lrr} has no parameter. Did you mean {lr}"),
        ("--lr {o.lr}", {"o": {"lr": 1, "decay": 0}, "spare": None}, "o.decay never reaches the program"),
    ],
)
def test_a_value_that_the_script_would_miss_or_misread_is_refused(write, words, params, said):
    write("t.py", ARGPARSE)
    with pytest.raises(ValueError) as caught:
        find_command(f"python t.py {words}", Path())[1].require_runnable(params)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("python t.py | tee log", "`|` is a pipe"),
        ("python t.py 2>log", "`2>` is a redirection"),
        ("cd src && python t.py", "`&&` joins two commands"),
        ("A=1 python t.py", "Write env A=1"),
        ("python t.py --data $DATA", "`$DATA` is replaced"),
        ('python t.py --data "${DATA}/x"', "`${DATA}` is replaced"),
        ("python t.py --out $CATSWEEP_METRICS", "Write {CATSWEEP_METRICS}"),
        ("python t.py 'a", "never closed"),
        ("python t.py {a", "brace"),
        ("python tt.py", "there is no file tt.py"),
        ("python -m nowhere.t", "there is no module nowhere.t"),
        ("pyhton t.py", "there is no program pyhton"),
        ("./t.py", "not executable"),
        ("python app.py --multirun", "would mix several runs"),
        ("python -u {script}", "as in python {script}.py"),
        ("python bad.py", "bad.py can't be read"),
    ],
)
def test_a_command_that_cannot_run_is_refused_with_the_cause(write, text, said):
    write("t.py", "")
    write("bad.py", "def")
    write("app.py", "import hydra")
    with pytest.raises(ValueError) as caught:
        command(text)
    assert said in str(caught.value)


HYDRA = """
import hydra, omegaconf
@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    report(made=hydra.utils.instantiate(cfg.model), cfg=omegaconf.OmegaConf.to_container(cfg))
main()
"""


def test_hydra_reads_back_each_value_from_its_configs_as_they_were_at_launch(write):
    write("p/t.py", REPORT + HYDRA)
    write("p/conf/config.yaml", "defaults: [{model: small}, _self_]\noptim: {lr: 1}")
    write("p/conf/model/small.yaml", "_target_: nets.make\nwidth: 1")
    write("p/conf/model/large.yaml", "_target_: nets.make\nwidth: 2")
    write("p/nets.py", "def make(width): return 10 * width")
    others = [None, False, 3, -1e-07, "c:\\'d\\", [1, "a b"], {"a": {"b": [True]}, "c": "x,y"}]
    values = {f"v{i}": value for i, value in enumerate([*TEXTS, *others])}
    words = " ".join(f"+{name}={{{name}}}" for name in values)
    trainable = command(f"python t.py model={{model}} optim.lr={{lr}} {words}", "p")
    shutil.rmtree("p")  # as on a node that lacks the folder
    [report] = reports(trainable, **values, model="large", lr=1e-05)
    assert report["made"] == 20
    assert report["cfg"] == values | {"optim": {"lr": 1e-05}, "model": {"_target_": "nets.make", "width": 2}}


def test_a_computed_config_path_is_followed_or_must_be_stated(write):
    write("t.py", "import hydra, places\n@hydra.main(config_path=places.CONFIGS, version_base=None)\ndef main(c): pass")
    write("settings/a.yaml", "x: 1")
    write("places.py", "CONFIGS = str(ROOT / 'settings')")
    assert "a.yaml" in command("python t.py").script.digests()
    write("places.py", "CONFIGS = guess()")
    with pytest.raises(ValueError, match="Add --config-path"):
        command("python t.py")
    assert "a.yaml" in command("python t.py --config-path settings").script.digests()


PROJECT = {
    "pkg/train.py": REPORT + "from . import util\nreport(x=util.X)",
    "pkg/util.py": "X = 1",
    "tools/up.py": REPORT + "sys.path.append(os.path.dirname(__file__) + '/..')\nfrom pkg.util import X\nreport(x=X)",
    "main-v1.2.py": REPORT + "import pkg.util\nreport(x=pkg.util.X)",
    "plain.sh": 'python main-v1.2.py "$@"',
    "tools/run": '#!/bin/sh\ncd "$(dirname "$0")/.." && exec python -m pkg.train',
    "unused.py": "",
}


@pytest.mark.parametrize(
    "text", ["python -m pkg.train", "env A=1 python -u main-v1.2.py", "python tools/up.py", "sh plain.sh", "tools/run"]
)
def test_the_id_follows_the_code_and_an_edit_reaches_no_run(write, text):
    for name, content in PROJECT.items():
        write(f"a/{name}", content).chmod(0o755)
    first = command(text, "a")
    shutil.copytree("a", "b c")
    write("b c/pkg/util.py", "X = 1  # a comment")
    write("b c/unused.py", "X = 5")
    moved = command(text, "b c")
    assert (moved.name, moved.version) == (first.name, first.version)
    write("a/pkg/util.py", "X = 2")
    edited = command(text, "a")
    assert edited.version != first.version
    assert (reports(first), reports(edited)) == ([{"x": 1}], [{"x": 2}])
    assert os.listdir("run") == []


TREE = {
    "src/train_a.py": "import wandb_missing\nfrom lib.nets import K",
    "deep/er/lib/nets.py": "K = 1",
    "path/yaml.py": "K = 1",
    "conf/a.yaml": "k: 1",
    "conf/b/c.json": "{}",
    "params": "K=1",
    "Makefile": "train:\n\tcd $(SRC) && $(PYTHON) train_a.py",
    "plain.py": "import yaml, wandb_missing",
    "plot.py": "",
    "scores.json": "{}",
    "results/catsweep.json": "{}",
    "results/train_a.py": "",
    ".old/train_a.py": "",
}
TRAINING = {"train_a.py", "lib/nets.py"}


@pytest.mark.parametrize(
    ("text", "script", "counted"),
    [
        ("sh run.sh", 'cd "$(dirname "$0")/src"; python train_a.py --out scores.json', TRAINING),
        ("sh run.sh", "python $SRC/train_$1.py > scores.json", TRAINING),
        ("sh run.sh", "python ${1:-train_a.py}", TRAINING),
        ("sh run.sh", "cd $SRC; python -m train_a", TRAINING),
        ("sh run.sh train_a.py", "cd src; python $1", TRAINING),
        ("sh run.sh", "python - <<EOF\nfrom lib import nets\nEOF", {"lib/nets.py"}),
        ("sh run.sh", 'export PYTHONPATH="$HERE/path:$PYTHONPATH"; python plain.py', {"plain.py", "yaml.py"}),
        ("sh run.sh", '. "$HERE"/params; tool --config=c.json', {"params", "c.json"}),
        ('sh -c "cd ROOT/src && python train_a.py --lr {lr}"', "", TRAINING),
        ("env make -C ROOT train", "", {"Makefile", *TRAINING}),
        ("python src/train_{m}.py", "", TRAINING),
        ("env PYTHONPATH=ROOT/path python plain.py", "", {"plain.py", "yaml.py"}),
        ("python plain.py --config ROOT/conf/{m}.yaml --b=conf/{m}.json", "", {"plain.py", "a.yaml", "c.json"}),
        ("python plain.py --out {name}.json", "", {"plain.py"}),
    ],
)
def test_what_a_command_may_reach_counts_and_nothing_else(write, tmp_path, text, script, counted):
    found = []
    for root in ("a", "b"):
        for name, content in {**TREE, "run.sh": script}.items():
            write(f"{root}/{name}", content)
        found.append(command(text.replace("ROOT", str(tmp_path / root)), root))
    assert found[0].script.digests().keys() - {"run.sh"} == counted
    assert found[0].version == found[1].version
    assert str(tmp_path) not in found[0].name or not text.startswith(("python", "env P"))


def test_another_python_is_asked_for_its_editable_installs(write, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    next(Path("env").glob("lib/*/site-packages")).joinpath("own.pth").write_text(str(tmp_path / "far"))
    write("far/own.py", "K = 1")
    write("p/t.py", "import own")
    write("p/run.sh", f". {tmp_path}/env/bin/activate\npython t.py")
    for text in ("../env/bin/python t.py", "sh run.sh"):
        assert command(text, "p").script.digests().keys() - {"run.sh"} == {"t.py", "own.py"}


def test_a_script_that_a_parameter_chooses_runs_beside_its_modules(write):
    write("p/net.py", "K = 1")
    write("p/train_a.py", REPORT + "import net\nreport(x=net.K)")
    trainable = command("python train_{m}.py", "p")
    write("p/net.py", "K = 2")
    assert reports(trainable, m="a") == [{"x": 1}]


@pytest.mark.parametrize(
    ("word", "filled"),
    [("n=run_{t}", "n='run_a,b'"), ("n=[{t},{i}]", "n=['a,b',1]"), ("n={i}e-3", "n=1e-3"), ("n={i}_{i}", "n='1_1'")],
)
def test_a_value_inside_a_longer_override_stays_whole(write, word, filled):
    write("t.py", "import hydra")
    assert command(f"python t.py {word}").template.filled({"t": "a,b", "i": 1})[-1] == [filled]


@pytest.mark.parametrize("line", ["open(os.path.abspath('data.txt'))", "sys.path.append('.'); import lib.nets"])
def test_looking_in_the_working_folder_is_recognised(write, line):
    write("lib/nets.py", "")
    write("src/t.py", f"import os, sys\n{line}")
    assert failure(command("python src/t.py")).missed_file


def test_a_module_on_the_python_path_counts_and_is_copied(write, monkeypatch):
    library = write("lib/my_tools.py", "X = 1")
    monkeypatch.syspath_prepend(library.parent)
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    write("p/t.py", REPORT + "import my_tools\nreport(x=my_tools.X)")
    first = command("python t.py", "p")
    library.write_text("X = 2")
    assert reports(first) == [{"x": 1}] and command("python t.py", "p").version != first.version


def test_a_script_finds_its_neighbours_and_keeps_what_it_writes_beside_them(write):
    write("data/x.txt", "7")
    body = "root = pathlib.Path(__file__).resolve().parents[1]\n(root / 'made').write_text('m')\n"
    write("src/t.py", f"{REPORT}import pathlib\n{body}report(x=int((root / 'data/x.txt').read_text()))")
    assert reports(command("python src/t.py")) == [{"x": 7}]
    assert Path("made").read_text() == "m" and Path("data/x.txt").exists()


def test_a_file_that_is_reached_by_its_absolute_path_fails_the_run_once_edited(write, tmp_path):
    write("t.py", REPORT + "report(x=1)")
    write("run.sh", f"cd {tmp_path}\npython t.py")
    trainable = command("sh run.sh")
    assert reports(trainable) == [{"x": 1}]
    write("t.py", REPORT + "report(x=22)")
    assert "t.py has changed since the launch began" in failure(trainable).error


def test_lines_are_read_alike_however_they_are_cut(tmp_path):
    content = b'\xef\xbb\xbf{"a": 1, "\xc3\xa9": 2}\r\n\r\n  \n{"a": NaN}\n{"a": -Infinity}\n{"a": 12}'
    for size in (1, 2, 7, len(content)):
        metrics, found = MetricsFile(tmp_path / "m"), []
        for start in range(0, len(content), size):
            with metrics.path.open("ab") as file:
                file.write(content[start : start + size])
            metrics.look()
            found += metrics.take()
        assert len(found) == 3
        metrics.look(is_final=True)
        assert (
            json.dumps([*found, *metrics.take()]) == r'[{"a": 1, "\u00e9": 2}, {"a": NaN}, {"a": -Infinity}, {"a": 12}]'
        )


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("""echo '{"a": 1}' >>$M; seq 100; echo oops >&2; exit 3""", "t.sh exited with status 3: oops"),
        ("""echo '{"a": 1}' >>$M; kill -SEGV $$""", "t.sh got the signal 11"),
        ("""echo '{"a": 1}' >>$M; trap 'exit 0' TERM; kill $PPID; while :; do sleep 0.1; done""", "the signal 15"),
        ("echo loss: 1", "t.sh wrote no metrics"),
        ("""echo '{"epoch": 1, "a": "0.5"}' >>$M""", "t.sh wrote no metrics"),
        ("""printf '{"a": 1}\\n\\n{a: 2}\\n{"a": 3}\\n' >>$M""", "line 3 of $CATSWEEP_METRICS is malformed: `{a: 2}`"),
        ("""printf '{"a": 1}\\n{"a": 0.' >>$M""", "line 2 of $CATSWEEP_METRICS is malformed"),
        ("echo 0.5 >>$M", "line 1 of $CATSWEEP_METRICS is malformed"),
    ],
)
def test_a_failure_is_named(write, script, said):
    write("t.sh", f"M=$CATSWEEP_METRICS; {script}")
    raised = failure(command("sh t.sh"))
    assert said in raised.error
    if "seq" in script:
        assert "\n99\n100\n" in raised.traceback and "\n5\n" not in raised.traceback


def test_lines_and_output_come_as_they_are_written_and_overwriting_is_refused(write, capsys):
    wait = "until [ -e go ]; do sleep 0.01; done"
    write("t.sh", f"""echo out; echo err >&2; sleep 0.1; echo '{{"a": 1}}' >$1; {wait}; echo '{{"a": 2}}' >$1""")
    os.mkdir("run")
    function = command("sh t.sh {CATSWEEP_METRICS}").load()
    with chdir("run"), closing(function({})) as generator:
        assert next(generator) == {"a": 1}
        assert capsys.readouterr() == ("out\n", "err\n")
        Path("go").touch()
        with pytest.raises(ExplainedFailure, match="overwritten"):
            next(generator)


FAMILY = """
import signal, subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[1:] else signal.SIG_DFL)
report(own=os.getpid(), child=child.pid)
time.sleep(600)
"""


def test_leaving_the_generator_ends_a_stubborn_program_and_a_child_in_another_session(write):
    write("t.py", REPORT + FAMILY)
    function = command("python t.py stubborn").load()
    os.mkdir("run")
    with chdir("run"), closing(function({})) as generator:
        processes = next(generator).values()
        assert all(map(alive, processes))
    assert not any(map(alive, processes))


def test_the_program_and_its_copy_go_when_the_runs_process_is_killed(write, monkeypatch, tmp_path):
    write("t.py", REPORT + FAMILY)
    function = command("python t.py").load()
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    os.mkdir("run")
    if not (child := os.fork()):
        try:
            os.chdir("run")
            generator = function({})
            Path("../seen").write_text(json.dumps(next(generator)))
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    processes = json.loads(Path("seen").read_text()).values()
    wait_until(lambda: not any(map(alive, processes)) and not os.listdir(temporary))


RESUMING = """
import time
plan = json.loads(open(sys.argv[1]).read())
done = int(open("state").read()) if os.path.exists("state") else 0
for epoch in range(done + 1, 7):
    open("state", "w").write("corrupt" if epoch == plan.get("corrupt") else str(epoch))
    print(epoch, file=open(sys.argv[1] + ".log", "a"))
    if epoch not in (plan.get("lost"), plan.get("corrupt")):
        report(epoch=epoch, loss=1 / epoch)
    if epoch in plan.values():
        open("../is_there", "w").close()
        time.sleep(600)
"""


@pytest.mark.parametrize(
    ("plan", "trained"),
    [
        ({"ahead": 4}, [1, 2, 3, 4, 5, 6]),
        ({"lost": 4}, None),
        ({"corrupt": 4}, None),
        ({"ahead": 6}, None),
    ],
)
def test_a_program_that_ran_ahead_of_a_pause_has_each_epoch_once(write, tmp_path, plan, trained):
    write("t.py", REPORT + RESUMING)
    write("plan", json.dumps(plan))
    trainable, config = command("python t.py {plan}"), {"plan": str(tmp_path / "plan")}
    os.mkdir("run")
    with chdir("run"), closing(trainable.load()(config)) as generator:
        next(generator)
        wait_until((tmp_path / "is_there").exists)
    write("plan", "{}")
    assert reports(trainable, **config) == [{"epoch": epoch, "loss": 1 / epoch} for epoch in range(1, 7)]
    if trained:
        assert list(map(int, Path("plan.log").read_text().split())) == trained


def test_an_interactive_program_has_the_terminal(write):
    write("t.py", REPORT + "x = 6\nbreakpoint()\nreport(x=x)")
    code = (
        "import pathlib, os; from catsweep.orchestrator.lookup.commands import find_command;"
        "c = find_command('python t.py', pathlib.Path())[0].interactive(); os.mkdir('r'); os.chdir('r');"
        "print(list(c.load()({})))"
    )
    said = subprocess.run([sys.executable, "-c", code], input="x *= 7\nc\n", capture_output=True, text=True)
    assert f"{Path('t.py').resolve()}(" in said.stdout and "[{'x': 42}]" in said.stdout, said.stderr
