"""Changes to Ray's insides, where it has no setting. If one no longer applies, a launch is merely slower."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any


def skip_side_processes() -> None:
    """The autoscaler, the dashboard's head and the log monitor each cost a second to start, and have nothing to do.

    Ray starts the head even without a dashboard, and waits for it. Workers print to the log by themselves.
    """
    with suppress(ImportError, AttributeError):
        node = import_module("ray._private.node").Node
        node.start_monitor = node.start_api_server = node.start_log_monitor = lambda *_, **__: None


def use_prestarted_workers() -> None:
    """Tune gives its actors variables of their own, so the workers that Ray has ready would be ended, and others made.

    Workers inherit this process's variables anyway.
    """
    with suppress(ImportError, AttributeError):
        actors = import_module("ray.tune.execution.class_cache")
        os.environ.update(actors.DEFAULT_ENV_VARS)
        actors.DEFAULT_ENV_VARS.clear()
        vars(actors)["ENV_VARS_TO_PROPAGATE"] = set()


def keep_idle_actors(count: int) -> None:
    """Tune keeps just one idle actor, so each wait in a search would cost the others' start-up, imports and all."""
    with suppress(ImportError, AttributeError):
        controller = import_module("ray.tune.execution.tune_controller")

        class Cache(controller._ObjectCache):  # type: ignore[name-defined,misc]
            shape = None

            def increase_max(self, key: Any, by: int = 1) -> None:
                if key != self.shape:  # idle actors of the other shape hold what this one needs
                    if self.shape is not None:
                        self.decrease_max(self.shape, count)
                    self.shape, by = key, by + count
                super().increase_max(key, by)

        vars(controller)["_ObjectCache"] = Cache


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
