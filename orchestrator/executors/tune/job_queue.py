"""The jobs that wait for room, and those that Tune has."""

from collections import Counter, deque

from ...plan.devices import Devices, Needs
from ...worker.messages import Job


class JobQueue:
    """Jobs start in their order, but one that has no room doesn't hold up those with other needs."""

    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self.waiting: dict[Needs, deque[Job]] = {}
        self.admitted: dict[int, Job] = {}

    def add(self, job: Job) -> None:
        self.waiting.setdefault(job.needs, deque()).append(job)

    def withdraw(self, number: int) -> bool:
        """False unless the job was waiting."""
        for jobs in self.waiting.values():
            for place, job in enumerate(jobs):
                if job.number == number:
                    del jobs[place]
                    return True
        return False

    def admit(self) -> Job | None:
        taken = Counter(job.needs for job in self.admitted.values())
        ready = [jobs for needs, jobs in self.waiting.items() if jobs and self.devices.admits(needs, taken)]
        if not ready:
            return None
        job = min(ready, key=lambda jobs: jobs[0].number).popleft()
        self.admitted[job.number] = job
        return job
