"""What a worker does: it has a runner train each job, and stores the runs' checkpoints and files.

- `training` runs a job as one pack, or as one `function_call` after another, and `saving` stores the results.
- `runners` chooses the process for a job, and `runner_process` talks to it.
- `tapping` and `own_output` read what runs print. `news` collects that with their evaluations, and `telling` sends both
  to the launch.
"""
