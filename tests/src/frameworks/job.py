"""The job of the Celery and RQ workers. It is that of sidekiq_app.rb."""

import os
import signal
import threading
import time
from pathlib import Path


def note(event: str, name: str) -> None:
    with open("jobs.log", "a") as log:
        log.write(f"{event} {name}\n")


def run(name: str) -> None:
    note("start", name)
    time.sleep(0.1)
    while Path(f"{name}.hold").exists():
        time.sleep(0.2)
    note("end", name)


def end_with_the_folder() -> None:
    """A fleet's processes outlive the daemon, and must not outlive the test."""
    while Path(__file__).exists():
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


threading.Thread(target=end_with_the_folder, daemon=True).start()
