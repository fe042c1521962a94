"""What a worker does: it has a runner train each job, and stores the runs' checkpoints and files."""
