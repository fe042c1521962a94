"""What runs beside the user's code: in a process of that code's own, which a worker starts and gives tasks.

Nothing here reaches the storage. That process forks for each run of a function, and a fork pays for each page of memory
that it touches. So it does little, and it leaves `threading` and `random` unimported, which both act at every fork.

A fork only calls the function. Each report goes to a `FunctionRun` in the worker, which keeps the run's history. A
runner trains in its main thread, unlike Tune, which starts a thread for each trial and so makes `malloc` keep a heap
for each.
"""
