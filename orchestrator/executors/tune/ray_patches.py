"""Reaches into Ray's insides, where it has no setting. One that no longer applies leaves Ray as it is."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

IDLE_SECONDS = 60.0

_distrusted_at = -math.inf


def skip_side_processes() -> None:
    """The autoscaler, the dashboard's head and the log monitor each cost a second to start, and have nothing to do.

    Ray starts the head even without a dashboard, and waits for it. Workers print to the log by themselves.
    """
    with suppress(ImportError, AttributeError):
        node = import_module("ray._private.node").Node
        node.start_monitor = node.start_api_server = node.start_log_monitor = lambda *_, **__: None


def find_head() -> str | None:
    """The address that "auto" stands for. It may be that of a cluster which has since been killed."""
    with suppress(ImportError, AttributeError):
        try:
            return import_module("ray._private.services").get_ray_address_from_environment("auto", None)
        except ConnectionError:
            return None
    return "auto"


def has_node() -> bool:
    """Whether a Ray node runs on this machine. Without one, joining fails after a minute, and doesn't say why."""
    with suppress(ImportError, AttributeError):
        return bool(import_module("ray._private.services").find_node_ids())
    return True


def use_prestarted_workers() -> None:
    """Tune gives its actors variables of their own, so the workers that Ray has ready would be ended, and others made.

    Local workers inherit this process's variables anyway.
    """
    with suppress(ImportError, AttributeError):
        actors = import_module("ray.tune.execution.class_cache")
        os.environ.update(actors.DEFAULT_ENV_VARS)
        actors.DEFAULT_ENV_VARS.clear()
        vars(actors)["ENV_VARS_TO_PROPAGATE"] = set()


def keep_idle_actors() -> None:
    """Tune keeps just one idle actor, so each wait in a search would cost the others' start-up, imports and all.

    They are let go when a trial of another shape waits, or after a while, since others may want the cluster.
    """
    with suppress(ImportError, AttributeError):
        controller = import_module("ray.tune.execution.tune_controller")

        class Cache(controller._ObjectCache):  # type: ignore[name-defined,misc]
            def __init__(self, **_: Any) -> None:
                super().__init__(may_keep_one=False)
                self.idle_since: dict[Any, float] = {}

            def cache_object(self, key: Any, obj: Any) -> bool:
                self.idle_since[obj] = time.monotonic()
                self.increase_max(key, room := len(self._cached_objects[key]) + 1)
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

        vars(controller)["_ObjectCache"] = Cache


def distrust_idle_actors() -> None:
    """Lets them all go. Tune would find out that a lost node's are dead only by handing a trial to each in turn."""
    global _distrusted_at
    _distrusted_at = time.monotonic()


def survive_memory_kills() -> None:
    """When Ray kills an actor because its node is short of memory, Tune doesn't know the error, and ends itself."""
    with suppress(ImportError, AttributeError):
        manager = import_module("ray.air.execution._internal.actor_manager").RayActorManager
        errors, failed = import_module("ray.exceptions"), manager._actor_task_failed

        def task_failed(self: Any, tracked_actor_task: Any, exception: Exception) -> None:
            if not isinstance(exception, errors.RayActorError | errors.RayTaskError):
                exception = errors.RayActorError(error_msg=f"{type(exception).__name__}: {exception}")
            failed(self, tracked_actor_task, exception)

        manager._actor_task_failed = task_failed


def keep_starting_actors() -> None:
    """Tune ends an actor that is still starting once another is idle, and then starts a new one for the next trial.

    With short trials, a second actor would never get through its imports.
    """
    with suppress(ImportError, AttributeError):
        controller = import_module("ray.tune.execution.tune_controller").TuneController
        reuse = controller._maybe_reuse_cached_actor

        def reuse_unless_placed(self: Any, trial: Any, *more: Any, **named: Any) -> bool:
            with suppress(AttributeError, KeyError):
                placed = self._actor_manager.is_actor_started(self._trial_to_actor[trial])
                if placed and trial not in self._resetting_trials:
                    return False
            return reuse(self, trial, *more, **named)

        controller._maybe_reuse_cached_actor = reuse_unless_placed
