"""What runs beside the user's code: in a process of that code's own, which a worker starts and gives tasks.

Nothing here reaches the storage. That process forks for each run of a function, so it imports as little as it can.
"""
