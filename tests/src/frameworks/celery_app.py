"""A Celery app with default settings. As a program it sends a task for each line: a name, and maybe a countdown."""

import os
import sys

import job
from celery import Celery

app = Celery(broker=os.environ["BROKER_URL"])
run = app.task(name="run")(job.run)

if __name__ == "__main__":
    for line in sys.stdin:
        name, _, countdown = line.strip().partition(" ")
        run.apply_async([name], countdown=int(countdown) if countdown else None)
