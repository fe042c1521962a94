"""Ray imports this in each worker, before it gives it any work."""

from ...runner import collector
from .ray_process import print_to_log

collector.hold()
print_to_log()
