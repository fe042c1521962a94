"""The executor that runs each job as a Ray Tune trial, on this machine or on a cluster.

- In the launch's process, `executor` starts Ray's process through `ray_process` or `head_start`, and talks to it over a
  socket.
- In Ray's process, `experiment` starts or joins Ray, and `desk` holds one Tune experiment for the whole launch. It
  reuses actors, because a new one takes seconds to start.
- In a worker, `trial` runs a job. It sends each run's end to a `spool` file, or on a cluster to the `relay` actor,
  before the next run starts. So training never waits for Tune, and a crash loses no finished run. Both transports are
  needed, because nodes share no disk and the relay is slower.
- `trainable` is separate from all this. It holds `tune_trainable`, for a user's own Tuner.
"""
