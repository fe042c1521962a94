"""Reaches into Ray's private parts, where it has no setting.

Each patch is tried before it is installed. One that doesn't fit this version of Ray leaves Ray as it is, and adds a
notice for the launch to log.
"""

import inspect
import math
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from ....trainables.events import Notice
from ....trainables.outputs import summary

IDLE_SECONDS = 60.0
#: How long a raylet that starts is watched closely.
RAYLET_SECONDS = 3

_CONTROLLER = "ray.tune.execution.tune_controller"
_SERVICES = "ray._private.services"
_AGENT = "--dashboard_agent_command"
#: Where Python's arguments begin, in the raylet's commands for a worker and for the agent of runtime environments.
_PYTHON = re.compile(r'^(--python_worker_command=.*?setup_worker\.py"?) |^(--runtime_env_agent_command=.*?) -u ')

_notices: list[Notice] = []
_distrusted_at = -math.inf


def take_notices() -> list[Notice]:
    """Returns a notice for each patch that has been skipped since the last call."""
    notices = list(dict.fromkeys(_notices))
    _notices.clear()
    return notices


@contextmanager
def _skipped_on_error(name: str, cost: str) -> Iterator[None]:
    """Turns any error into a notice. So a patch must try all that it relies on before it changes anything."""
    try:
        yield
    except Exception as error:
        text = f"the patch {name} doesn't work with this version of Ray and is skipped, so {cost}"
        _notices.append(Notice(f"{text} ({summary(error)})"))


def _require_parameters(function: Callable[..., Any], *names: str) -> None:
    if (found := tuple(inspect.signature(function).parameters)) != names:
        raise TypeError(f"{function.__qualname__} takes ({', '.join(found)})")


def _require_attributes(kind: Any, *names: str) -> None:
    """Checks that a class's constructor sets these attributes, for a class that needs a running Ray to be built."""
    for name in names:
        if name not in inspect.unwrap(kind.__init__).__code__.co_names:
            raise AttributeError(f"{kind.__name__} has no attribute {name!r}")


def skip_side_processes() -> None:
    """Leaves out the autoscaler, the dashboard's head and the log monitor, which each cost a second and do nothing.

    Ray starts the head even without a dashboard, and waits for it. Workers print to the log by themselves.
    """
    with _skipped_on_error("skip_side_processes", "Ray takes longer to start"):
        node = import_module("ray._private.node").Node
        starters = {name: getattr(node, name) for name in ("start_monitor", "start_api_server", "start_log_monitor")}
        for name in starters:
            setattr(node, name, lambda *_, **__: None)


def hasten_raylet(client: Sequence[str]) -> None:
    """Leaves out the dashboard's agent, which the raylet would wait for, and puts a fork `client` before its Pythons.

    The raylet needs some process in the agent's place. `cat` ends when the raylet does, which holds its input open.
    """
    with _skipped_on_error("hasten_raylet", "Ray takes longer to start"):
        node, core = import_module("ray._private.node").Node, import_module("ray._raylet")
        services: Any = import_module(_SERVICES)
        start_raylet, start_process, persist_port = node.start_raylet, services.start_ray_process, core.persist_port
        ports = core.METRICS_AGENT_PORT_NAME, core.METRICS_EXPORT_PORT_NAME, core.DASHBOARD_AGENT_LISTEN_PORT_NAME
        _require_attributes(node, "_node_id")

        def start_without_agent(command: list[str], *arguments: Any, **options: Any) -> Any:
            command = [f"{_AGENT}=sh -c cat" if part.startswith(_AGENT) else part for part in command]
            if inserted := subprocess.list2cmdline(client):
                command = [_PYTHON.sub(lambda found: f"{found[1] or found[2]} {inserted} ", part) for part in command]
            return start_process(command, *arguments, **options)

        def start(self: Any, *arguments: Any, **options: Any) -> None:
            for port in ports:
                persist_port(self.get_session_dir_path(), self._node_id, port, -1)  # as an agent without them does
            start_raylet(self, *arguments, **options)
            deadline = time.monotonic() + RAYLET_SECONDS
            with suppress(Exception):  # Ray goes on to wait by itself, but looks only once a second
                while not self.get_gcs_client().get_all_node_info(RAYLET_SECONDS) and time.monotonic() < deadline:
                    time.sleep(0.02)

        os.environ["RAY_enable_pipe_based_agent_to_parent_health_check"] = "1"  # noqa: SIM112
        node.start_raylet, services.start_ray_process = start, start_without_agent


def has_no_runtime_env(arguments: Sequence[str]) -> bool:
    """Whether a worker is to be like the driver. A user's own tasks may ask for other variables or packages."""
    return all(part == "--runtime-env-hash=0" for part in arguments if part.startswith("--runtime-env-hash"))


def find_head() -> str | None:
    """Returns the address that "auto" means, or None. It may be that of a cluster which has since been killed."""
    with _skipped_on_error("find_head", "it takes longer to notice that a cluster is down"):
        try:
            return import_module(_SERVICES).get_ray_address_from_environment("auto", None)
        except ConnectionError:
            return None
    return "auto"


def has_node() -> bool:
    """Whether a Ray node runs on this machine. Without one, joining fails after a minute, and doesn't say why."""
    with _skipped_on_error("has_node", "a launch from outside the cluster takes longer to fail"):
        return bool(import_module(_SERVICES).find_node_ids())
    return True


def patch_tune() -> None:
    """Installs the patches that change how Tune treats its actors."""
    use_prestarted_workers()
    keep_idle_actors()
    keep_starting_actors()
    survive_memory_kills()


def use_prestarted_workers() -> None:
    """Stops Tune from giving its actors variables of their own, for which Ray would replace the workers it has ready.

    Local workers inherit this process's variables anyway. Tune's own one keeps Lightning from forking a worker.
    """
    with _skipped_on_error("use_prestarted_workers", "workers take longer to start"):
        actors: Any = import_module("ray.tune.execution.class_cache")
        propagated = actors.ENV_VARS_TO_PROPAGATE
        actors.DEFAULT_ENV_VARS, actors.ENV_VARS_TO_PROPAGATE = type(actors.DEFAULT_ENV_VARS)(), type(propagated)()


def keep_idle_actors() -> None:
    """Keeps every idle actor. Tune keeps just one, so each wait in a search would cost the others' start-up.

    They are let go when a trial of another shape waits, or after a while, since others may want the cluster.
    """
    with _skipped_on_error("keep_idle_actors", "workers start again after each wait in a search"):
        controller: Any = import_module(_CONTROLLER)

        class Cache(controller._ObjectCache):  # type: ignore[misc]
            def __init__(self, *_: Any, **__: Any) -> None:
                super().__init__(may_keep_one=False)
                self.idle_since: dict[Any, float] = {}

            def cache_object(self, key: Any, obj: Any) -> bool:
                self.idle_since[obj] = time.monotonic()
                room = len(self._cached_objects[key]) + 1
                self.increase_max(key, room)
                super().cache_object(key, obj)
                self.decrease_max(key, room)
                return True

            def flush_cached_objects(self, force_all: bool = False) -> Iterator[Any]:
                wanted, now = {key for key, number in self._max_num_objects.items() if number}, time.monotonic()
                for key, idle in self._cached_objects.items():
                    while idle:
                        is_fresh = self.idle_since[idle[0]] > max(now - IDLE_SECONDS, _distrusted_at)
                        is_in_the_way = wanted - {key} and len(idle) > self._max_num_objects[key]
                        if is_fresh and not (force_all or is_in_the_way):
                            break
                        del self.idle_since[idle[0]]
                        yield self.pop_cached_object(key)

        _require_parameters(controller._ObjectCache.cache_object, "self", "key", "obj")
        _require_parameters(controller._ObjectCache.flush_cached_objects, "self", "force_all")
        _try_cache(Cache())
        controller._ObjectCache = Cache


def _try_cache(cache: Any) -> None:
    """Raises unless the cache keeps two idle actors, and gives them up once a trial of another shape waits."""
    for actor in ("first", "second"):
        cache.cache_object("small", actor)
    is_kept = not list(cache.flush_cached_objects())
    cache.increase_max("large")
    if not is_kept or list(cache.flush_cached_objects()) != ["first", "second"]:
        raise RuntimeError("Tune's cache of actors behaves differently")


def distrust_idle_actors() -> None:
    """Lets all idle actors go. Tune would learn that a lost node's are dead only by handing a trial to each in turn."""
    global _distrusted_at
    _distrusted_at = time.monotonic()


def keep_starting_actors() -> None:
    """Lets an actor finish starting. Tune ends it once another is idle, and then starts a new one for the next trial.

    With short trials, a second actor would never get through its imports.
    """
    with _skipped_on_error("keep_starting_actors", "short trials may use fewer workers"):
        module: Any = import_module(_CONTROLLER)
        controller = module.TuneController
        reuse = controller._maybe_reuse_cached_actor

        def reuse_unless_placed(self: Any, trial: Any) -> bool:
            actor = self._trial_to_actor.get(trial)
            is_placed = actor is not None and self._actor_manager.is_actor_started(actor)
            if is_placed and trial not in self._resetting_trials:
                return False
            return reuse(self, trial)

        _require_parameters(reuse, "self", "trial")
        _require_parameters(module.RayActorManager.is_actor_started, "self", "tracked_actor")
        _require_attributes(controller, "_trial_to_actor", "_actor_manager", "_resetting_trials")
        controller._maybe_reuse_cached_actor = reuse_unless_placed


def survive_memory_kills() -> None:
    """Tells Tune that an actor has died when Ray kills it for lack of memory. Tune would end itself on that error."""
    with _skipped_on_error("survive_memory_kills", "Ray stops if it kills a worker for lack of memory"):
        manager = import_module(_CONTROLLER).RayActorManager
        errors = import_module("ray.exceptions")
        failed = manager._actor_task_failed

        def known_to_tune(error: Exception) -> Exception:
            if isinstance(error, errors.RayActorError | errors.RayTaskError):
                return error
            return errors.RayActorError(error_msg=f"{type(error).__name__}: {error}")

        def task_failed(self: Any, tracked_actor_task: Any, exception: Exception) -> None:
            failed(self, tracked_actor_task, known_to_tune(exception))

        _require_parameters(failed, "self", "tracked_actor_task", "exception")
        known_to_tune(MemoryError())
        manager._actor_task_failed = task_failed
