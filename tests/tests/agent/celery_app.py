"""A plain Celery application on SQS, which knows nothing of Headcount."""

import os
import time
from pathlib import Path
from urllib.parse import urlparse

from celery import Celery

QUEUE = os.environ["QUEUE_URL"]

app = Celery(broker=f"sqs://test:test@{urlparse(os.environ['AWS_ENDPOINT_URL']).netloc}")
app.conf.broker_transport_options = {
    "region": "us-east-1",
    "is_secure": False,
    "wait_time_seconds": 1,
    "predefined_queues": {"celery": {"url": QUEUE}},
}


def note(line: str) -> None:
    with Path("log").open("a") as log:
        log.write(f"{line}\n")


@app.task(name="held")
def held(name: str) -> None:
    note(f"start {name}")
    while not Path(name).exists():
        time.sleep(0.1)
    note(f"end {name}")
