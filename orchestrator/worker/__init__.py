"""What runs beside the user's code: one job's training, and its checkpoints and files."""
