"""Celery on SQS with every setting at its default. A task waits for a file that is named after its argument."""

import time
from pathlib import Path

from celery import Celery

app = Celery(broker="sqs://")


def note(line: str) -> None:
    with Path("log").open("a") as log:
        log.write(f"{line}\n")


@app.task(name="held")
def held(name: str) -> None:
    note(f"start {name}")
    while not Path(name).exists():
        time.sleep(0.1)
    note(f"end {name}")
