"""Functions and classes that a sweep holds as objects. The oracle is the object itself, called in this process."""

import importlib
import itertools
import linecache
import subprocess
import sys
import textwrap
import traceback
import types

import pandas as pd
import pytest
import torch

from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.lookup.python_sweeps import read_mapping
from catsweep.search_spaces import InputError

NUMBERS = itertools.count()
IMPORTS = """
import argparse, collections, dataclasses, enum, functools, math, random, threading, typing
import numpy as np, pandas as pd, pydantic, torch
from pathlib import Path
from torch import nn
from typing import Annotated, ClassVar, Literal
from catsweep.trainables import Config, Data, Packable, Varies
"""


@pytest.fixture
def session(write, monkeypatch, tmp_path):
    """Gives a function that starts a new `__main__`, whose cells are only in `linecache`, as a notebook's are."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start(*cells):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        run(main, IMPORTS, *cells)
        return main

    yield start
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def run(main, *cells):
    importlib.invalidate_caches()
    for cell in map(textwrap.dedent, cells):
        name = f"<cell {next(NUMBERS)}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        exec(compile(cell, name, "exec"), vars(main))


def definition(target):
    (found,) = read_mapping({"trainable": target})[1].values()
    return found


def version(target):
    found = definition(target)
    return found.module, found.attribute, found.source.digest()


def runs(name="train", storage="results"):
    return pd.read_parquet(f"{storage}/{name}/default/runs.parquet")


#: Cells that define `train`, and one more after which it computes something else.
CASES = {
    "constant": ("K = 2\ndef train(c): return K * c", "K = 2.5"),
    "helper": ("def f(x): return x + 1\ndef train(c): return f(c)", "def f(x): return x + 2"),
    "recursion": (
        "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n and even(n - 1)\n"
        "def train(c): return [even(i) for i in range(c)]",
        "def odd(n): return 7",
    ),
    "default of an earlier time": ("K = 1\ndef train(c, k=K, *, j=K): return k, j\nK = 5", "train.__defaults__ = (3,)"),
    "closure": (
        """
        def make(n):
            def add():
                nonlocal n
                n += 1
            def train(c):
                add()
                return n
            return train
        train = make(1)""",
        "train = make(10)",
    ),
    "lambdas on one line": ("a, b = lambda c: c + 1, lambda c: c + 2\ntrain = b", "train = a"),
    "partial": ("def f(c, k): return c * k\ntrain = functools.partial(f, k=2)", "train = functools.partial(f, k=3)"),
    "decorators": (
        """
        def times(k):
            def decorate(f):
                @functools.wraps(f)
                def wrapper(c): return k * f(c)
                return wrapper
            return decorate
        @functools.lru_cache(maxsize=2)
        def base(c): return c
        @times(2)
        @torch.no_grad()
        def train(c): return base(c) + torch.is_grad_enabled()""",
        "train = times(3)(train)",
    ),
    "namespace": ("args = argparse.Namespace(lr=0.1, p=Path('a'))\ndef train(c): return vars(args)", "args.lr = 1"),
    "dataclass": (
        """
        @dataclasses.dataclass(frozen=True, slots=True)
        class A:
            x: int = 1
            y: list = dataclasses.field(default_factory=list)
        @dataclasses.dataclass(frozen=True)
        class B(A):
            n: ClassVar[int] = 4
            z: "dataclasses.InitVar[int]" = 2
            def __post_init__(self, z): self.y.append(z * self.n)
        b = B(3)
        def train(c): return dataclasses.astuple(b), repr(B(c, z=5)), A() == A()""",
        "B.n = 5",
    ),
    "enum and named tuple": (
        """
        class Size(enum.Enum):
            SMALL = 1, 2
            def __init__(self, a, b): self.area = a * b
            def twice(self): return 2 * self.area
        class Mode(enum.StrEnum):
            FAST = enum.auto()
        class Point(typing.NamedTuple):
            x: int
            y: int = 2
            def norm(self): return self.x + self.y
        P = Point(1)
        def train(c): return Size.SMALL.twice(), str(Mode("fast")), P.norm(), repr(Point(c))""",
        "P = Point(2)",
    ),
    "pydantic": (
        """
        LR = 0.5
        class Inner(pydantic.BaseModel):
            name: str = pydantic.Field("ab", pattern="^a")
        class Settings(Config):
            metrics = {"m": "lower"}
            lr: float = LR
            beta: Annotated[float, Varies, pydantic.Field(gt=0)] = 1.0
            kind: Literal["a", "b"] | None = "a"
            sizes: list[int] = pydantic.Field(default_factory=lambda: [1])
            inner: Inner = Inner()
            _secret: int = 3
            @pydantic.field_validator("beta")
            @classmethod
            def double(cls, value): return 2 * value
            @pydantic.model_validator(mode="after")
            def check(self): return self
            @pydantic.computed_field
            @property
            def both(self) -> float: return self.lr + self.beta + self._secret
            def schedule(self, epoch): return super().schedule(epoch) | {"lr": LR}
        LR = 0.25
        def train(c):
            own = Settings(beta=c)
            return own.model_dump(), own.schedule(1), own.metrics, Settings.model_json_schema()""",
        "Settings.metrics = {}",
    ),
    "base defined again": (
        (
            "class A:\n    def f(self): return 1",
            "class B(A):\n    __own = 5\n    def f(self): return super().f() + self.__own",
            "class A:\n    def f(self): return 100",
            "def train(c): return B().f(), A().f(), isinstance(B(), A)",
        ),
        "class B(A): pass",
    ),
    "generic class and typed dict": (
        "class Row(typing.TypedDict):\n    a: int\nclass Box(typing.Generic[typing.TypeVar('T')]):\n    size = 1\n"
        "def train(c): return Row(a=Box[int]().size)",
        "Box.size = 2",
    ),
    "patched class": (
        "class A:\n    def f(self): return 1\n    @functools.cached_property\n    def g(self): return self.f()\n"
        "A.f = lambda self: 2\ndef train(c): return A().g",
        "del A.g\nA.g = 9",
    ),
    "registry": (
        """
        ALL = []
        class Base:
            def __init_subclass__(cls, size):
                cls.size = size
                ALL.append(cls)
        class Small(Base, size=1): pass
        def train(c): return [(kind.__name__, kind.size) for kind in ALL]""",
        "class Large(Base, size=2): pass",
    ),
    "one object under two names": (
        "A = {'n': [0]}\nB = A['n']\nA['self'] = A\ndef train(c):\n    B[0] += 1\n    return A['self']['n'][0]",
        "B = [0]",
    ),
    "long list": (
        "ROWS = [[i, str(i)] for i in range(5000)]\nLAST = ROWS[-1]\n"
        "def train(c):\n    ROWS[-1][0] += 1\n    return LAST[0], ROWS[7]",
        "ROWS[7][1] = 'x'",
    ),
    "odd values": (
        "V = float('inf'), -0.0, 2j, 2**70, b'x', {'b', 'a'}, frozenset([1]), collections.defaultdict(list, a=[1])\n"
        "def train(c): return V, math.copysign(1, V[1])",
        "V = 1, 1",
    ),
    "view of an array": (
        "X = np.arange(6000.0)\nV = X.reshape(2, -1).T[::-2]\ndef train(c):\n    X[:] += 1\n    return float(V.sum())",
        "X[2999] = 0",
    ),
    "frame": (
        "F = pd.DataFrame({'a': [1.0, 2.0], 'b': ['x', 'y'], 'c': pd.Categorical(['u', 'v'])})\n"
        "def train(c): return F.to_dict()",
        "F.loc[1, 'b'] = 'z'",
    ),
    "module and its optimiser": (
        """
        torch.manual_seed(0)
        NET = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
        OPT, X = torch.optim.Adam(NET.parameters(), lr=0.1), torch.randn(8, 2)
        WEIGHT = NET[0].weight.data
        def train(c):
            NET(X)[0].square().sum().backward()
            OPT.step()
            return WEIGHT.tolist()
        train(0)""",
        "NET.eval()",
    ),
    "fitted scaler": (
        "from sklearn.preprocessing import StandardScaler\nS = StandardScaler().fit([[1.0], [3.0]])\n"
        "def train(c): return S.transform([[c]]).tolist()",
        "S.fit([[1.0], [5.0]])",
    ),
    "generators": (
        """
        from random import gauss, random as uniform
        from numpy.random import rand
        RNG = np.random.default_rng(0)
        def train(c):
            random.seed(c), np.random.seed(c)
            return gauss(0, 1), uniform(), rand(), RNG.random()""",
        "RNG = np.random.default_rng(1)",
    ),
    "indented text": (
        'if True:\n\tdef train(c):\n\t\tclass A: pass\n\t\treturn """a\n\t b""", f"""{c}\n c"""',
        "def train(c): return 1",
    ),
    "postponed annotations": (
        "from __future__ import annotations\ndef train(c: No):\n    def f(x: Unknown): return x\n    return f(c)",
        "def train(c): return 1",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_copy_computes_what_the_object_does_and_its_version_follows_what_it_uses(case, session):
    cells, change = CASES[case]
    cells = [cells] if isinstance(cells, str) else cells
    first = version(session(*cells).train)
    main = session("UNUSED = threading.Lock()", *(f"# a remark\n\n{textwrap.dedent(cell)}" for cell in cells))
    assert version(main.train) == first
    copy = definition(main.train).target
    assert copy(3) == (before := main.train(3))

    main = session(*cells, change)
    assert version(main.train) != first
    copy = definition(main.train).target
    assert copy(3) == main.train(3) != before


def test_order_of_cells_docstrings_and_running_cells_again_change_nothing(session):
    cells = ["K = {'a': 1}", "class A:\n    def f(self): return K", "def train(c): return A().f()"]
    other = [*reversed(cells), cells[0], "class A:\n    'Text.'\n    def f(self):\n        'Text.'\n        return K"]
    assert version(session(*cells).train) == version(session(*other, "train(1)").train)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("LOG = open(torch.__file__)\ndef f(): LOG\ndef train(c): f()", "`train → f → LOG` is an open file"),
        ("S = {'lock': threading.Lock()}\ndef train(c): S", "`train → S → lock` is a lock"),
        ("G = (i for i in [1])\ndef train(c): G", "`train → G` is a generator"),
        ("X = np.zeros(5_000_000)\ndef train(c): X", "`train → X` is too large.*32 MB.*file"),
        ("X = torch.ones(1, requires_grad=True) * 2\ndef train(c): X", "`train → X`.*detach"),
        ("def train(c): return globals().get('K')", "`train` uses `globals`"),
        ("class A: pass\ndef train(c): return A.__subclasses__()", "`train` uses `__subclasses__`"),
        ("import sys\ndef train(c): return getattr(sys.modules[__name__], 'f')", "`train` uses `sys.modules"),
        ("def train(c): get_ipython().system('echo')", "`train` has a line with ! or %"),
        ("exec('def train(c): pass')", "`train` has no source"),
    ],
)
def test_what_cant_be_copied_is_refused_by_its_name(cell, message, session, monkeypatch):
    monkeypatch.setattr("sys.argv", ["script.py"])  # and not -c, as in a worker of pytest-xdist
    with pytest.raises(InputError, match=f"^the dict: trainable: {message}"):
        definition(session(cell).train)


def test_a_variable_in_a_pandas_query_is_copied(session):
    main = session("df, least = pd.DataFrame({'a': [1, 2, 3]}), 1\ndef train(c): return len(df.query('a > @least'))")
    assert definition(main.train).target({}) == 2


def test_a_tuple_that_reaches_a_function_gets_a_warning(session, capsys):
    sweep = {"params": {"a": {"b": (2, 3)}}, "grid": {"lr": (1, 2), "shape": [(1, 2)]}, "seeds": (0, 1)}
    read_mapping({"trainable": session("def train(c): pass").train, **sweep})
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["params.a.b", "grid.shape"]


SPAWNING = """
import multiprocessing
def square(x): return x * x
def train(c):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return {"y": sum(pool.map_async(square, [1, 2]).get(30))}
"""


def test_a_spawned_process_can_import_the_copy(session):
    launch({"trainable": session(SPAWNING).train}, no_ray=True)
    assert pd.read_parquet("results/train/default/runs.parquet").metrics_y.tolist() == [5]


def test_a_librarys_function_that_was_replaced_is_refused(session, monkeypatch):
    main = session("def zeros(self): pass\ndef train(c): return nn.Linear(1, 1).weight.item()")
    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", main.zeros)
    with pytest.raises(InputError, match=r"Linear\.reset_parameters has been monkey-patched"):
        definition(main.train)


def test_a_run_has_pytorchs_default_type(session):
    main = session("def train(c): return {'bytes': torch.ones(1).element_size()}")
    torch.set_default_dtype(torch.float64)
    try:
        launch({"trainable": main.train}, no_ray=True)
    finally:
        torch.set_default_dtype(torch.float32)
    assert runs().metrics_bytes.tolist() == [8]


def test_a_traceback_shows_the_users_line(session):
    copy = definition(session("def train(c):\n    return 1 / c  # my remark").train).target
    with pytest.raises(ZeroDivisionError) as error:
        copy(0)
    frame = traceback.extract_tb(error.tb)[-1]
    assert (frame.name, frame.line) == ("train", "return 1 / c  # my remark")


MODULE = """
import threading, time
STARTED, LOCK, OPTIONS, UNUSED = time.time_ns(), threading.Lock(), {"inner": {"k": 2}}, []
def scaled(x):
    with LOCK:
        return x * OPTIONS["inner"]["k"] * (STARTED > 0)
def adder(n):
    return lambda c: c + n
def train(c):
    return {"y": scaled(c["x"])}
"""


def test_an_importable_function_has_the_ids_of_its_name(session, write):
    write("mine.py", MODULE)
    main = session("import mine\nmine.UNUSED.append(1)")
    launch(write("s.yaml", "trainable: mine.py:train\ngrid: {x: [1, 2]}"), no_ray=True)
    outcome = launch({"trainable": main.mine.train, "grid": {"x": (1, 2)}}, no_ray=True)
    assert (outcome.stored, outcome.trained) == (2, 0)
    assert sys.modules["mine"] is main.mine


@pytest.mark.parametrize(
    "cell",
    [
        "from mine import train",
        "from mine import scaled\ndef train(c): return scaled(c)",
        "def train(c): return mine.scaled(c)",
        "train = functools.partial(lambda c, name: getattr(mine, name)(c), name='scaled')",
        "def train(c):\n    from mine import scaled\n    return scaled(c)",
    ],
)
def test_a_module_that_differs_from_its_file_is_refused_until_it_is_reloaded(cell, session, write):
    write("mine.py", MODULE)
    main = session("import mine", cell)
    first = version(main.train)
    write("mine.py", "# a remark" + MODULE)
    assert version(main.train) == first

    write("mine.py", MODULE.replace("x * OPT", "x + OPT"))
    with pytest.raises(InputError, match=r"scaled` differs from what a run would get.*reload"):
        definition(main.train)
    run(main, "import importlib; importlib.reload(mine)", cell)
    assert version(main.train) != first

    main.mine.OPTIONS["inner"]["k"] = 3
    with pytest.raises(InputError, match="OPTIONS → inner → k` differs from what a run would get"):
        definition(main.train)


def test_what_a_cell_shares_with_a_module_stays_shared(session, write):
    write("mine.py", MODULE)
    body = "def train(c):\n    {}['k'] = c\n    return add(scaled(1))"
    main = session("from mine import *\nadd = adder(10)", body.format("OPTIONS['inner']"))
    assert definition(main.train).target(7) == 17
    run(main, "INNER = OPTIONS['inner']", body.format("INNER"))
    with pytest.raises(InputError, match="inner` differs from what a run would get"):
        definition(main.train)


def test_weights_that_a_module_draws_at_each_import_are_refused(session, write):
    write("mine.py", "import torch\nNET = torch.nn.Linear(2, 2)")
    main = session("from mine import NET\nnn.init.zeros_(NET.bias)\ndef train(c): return NET.bias.sum()")
    with pytest.raises(InputError, match=r"`train → NET → .*` has different values at each import"):
        definition(main.train)


MODEL = """
torch.manual_seed(0)
X = torch.randn(32, 2)
class Settings(Config):
    width: int = 4
class Block(nn.Linear):
    def forward(self, x): return super().forward(x).tanh()
class Net(Packable):
    config_class = Settings
    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(Block(2, config.width), nn.Linear(config.width, 1))
    @staticmethod
    def data(config, device): return Data({"x": X}, X)
    def loss(self, batch, numbers): return (self.net(batch["x"]) - batch["x"][:, :1]).square().mean()
    def evaluate(self, data, config): return {"mse": self.loss({"x": data.held_out}, {})}
"""


def test_a_class_trains_as_it_does_from_a_file_and_its_model_loads(session, write):
    write("net.py", IMPORTS + MODEL)
    main = session(MODEL)
    sweep = {"seeds": 2, "params": {"epochs": 2}, "grid": {"lr": [0.1, 0.01]}}
    launch(sweep | {"trainable": main.Net}, no_ray=True)
    launch(sweep | {"trainable": "net.py:Net", "name": "file"}, no_ray=True)
    ours = runs("Net")
    assert ours.metrics_mse.tolist() == runs("file").metrics_mse.tolist()
    assert ours["mode"].tolist() == runs("file")["mode"].tolist()

    main.TEACHER = load_model("results", ours.run_id[0])
    run(main, "X = None\ndef train(c): return TEACHER.evaluate(TEACHER.data(None, None), None)['mse'].item()")
    assert definition(main.train).target({}) == pytest.approx(ours.metrics_mse[0])


def test_a_score_knows_the_models_classes_and_leaves_its_version_alone(session):
    main = session(MODEL, "def blocks(model, data, c): return {'n': sum(isinstance(m, Block) for m in model.net)}")
    run(main, "other = lambda model, data, c: {'a': 2}")
    sweep = {"trainable": main.Net, "params": {"epochs": 1}}
    launch(sweep, no_ray=True)
    assert launch(sweep | {"score": [main.blocks, main.other]}, no_ray=True).trained == 0
    assert runs("Net")[["metrics_n", "metrics_a"]].values.tolist() == [[1, 2]]


SCRIPT = """
import argparse, os, sys
from catsweep.orchestrator import launch
parser = argparse.ArgumentParser()
parser.add_argument("--k", type=int)
args, WORDS = parser.parse_args(), {"a", "bb", "ccc"}
print("started", file=open("starts", "a"))
def train(config):
    %s
    return {"y": args.k * config["x"] + len(WORDS) + offset}
print("trained", launch({"trainable": train, "grid": {"x": %s}}, no_ray=True).trained)
"""


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    return result.stdout.splitlines()[-1] if result.returncode == 0 else result.stderr


@pytest.mark.slow
def test_a_script_without_a_guard_runs_once_and_its_other_lines_dont_count(write):
    write("study.py", SCRIPT % ("offset = 0", [1]))
    assert python("study.py", "--k", "2") == "trained 1"
    assert python("-c", "OTHER = 1" + SCRIPT % ("offset = 0", [1, 2]), "--k", "2") == "trained 1"
    assert runs().metrics_y.tolist() == [5, 7]

    write("package/__init__.py", "")
    write("package/other.py", "offset = 100")
    write("package/study.py", SCRIPT % ("from .other import offset", [1]))
    assert python("-m", "package.study", "--k", "3") == "trained 1"
    assert runs().metrics_y.tolist() == [106]
    with open("starts") as starts:
        assert len(starts.readlines()) == 3
