"""The launch's own loop: jobs out, results in, retries, exports, progress and signals."""
