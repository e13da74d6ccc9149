"""An RQ worker's settings. As a program it sends a job for each line, which is its name."""

import os
import sys

import job
from redis import Redis
from rq import Queue

REDIS_URL = os.environ["BROKER_URL"]

if __name__ == "__main__":
    queue = Queue(connection=Redis.from_url(REDIS_URL))
    for line in sys.stdin:
        queue.enqueue(job.run, line.strip(), job_timeout=3600)
