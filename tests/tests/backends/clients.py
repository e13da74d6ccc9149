"""Publishes and holds jobs through a queue's own client library.

Usage: clients.py URL QUEUE LIBRARY [OPTION]. Each line of input is a method's name and a number, as in "send 3", and is
answered "done".
"""

import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.process import BaseProcess
from typing import Any


def fork(work: Callable[[], object]) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


class Pika:
    """A queue whose name has "quorum" or "stream" in it is of that type."""

    def __init__(self, url: str, queue: str) -> None:
        import pika

        self.properties = lambda: pika.BasicProperties(timestamp=int(time.time()), delivery_mode=2)
        self.channel = pika.BlockingConnection(pika.URLParameters(url + "?heartbeat=0")).channel()
        self.queue = queue
        kind = next((kind for kind in ("quorum", "stream") if kind in queue), "classic")
        self.channel.queue_declare(queue, durable=True, arguments={"x-queue-type": kind})
        self.numbers = itertools.count(1)

    def send(self, jobs: int) -> None:
        for _ in range(jobs):
            self.channel.basic_publish("", self.queue, str(next(self.numbers)), self.properties())
        self.channel.queue_declare(self.queue, passive=True)

    def take(self, jobs: int) -> None:
        for _ in range(jobs):
            # A quorum queue may not have a message yet that was sent a moment ago.
            while not (delivery := self.channel.basic_get(self.queue)[0]):
                time.sleep(0.05)
            self.last = delivery.delivery_tag

    def finish(self, _: int) -> None:
        self.channel.basic_ack(self.last, multiple=True)

    def hoard(self, _: int) -> None:
        self.channel.basic_consume(self.queue, lambda *_: None)
        self.channel.basic_consume(self.queue, lambda *_: None, auto_ack=True)

    def stray(self, _: int) -> None:
        """Consumes the queue, and takes a job of another."""
        self.channel.basic_consume(self.queue, lambda *_: None)
        self.queue += "-other"
        self.channel.queue_declare(self.queue, durable=True)
        self.send(1)
        self.take(1)


class Celery:
    """Holds messages unacknowledged, as a worker does under acks_late."""

    def __init__(self, url: str, queue: str, separator: str | None = None) -> None:
        import celery

        self.app, self.queue = celery.Celery(broker=url), queue
        if separator:
            self.app.conf.broker_transport_options = {"sep": separator, "priority_steps": list(range(10))}
        self.held: list[Any] = []
        self.channel = self.app.connection().channel()

    def send(self, jobs: int) -> None:
        for job in range(jobs):
            self.app.send_task("hold", [self.app.conf.broker_url], queue=self.queue, priority=job % 10)

    def schedule(self, seconds: int) -> None:
        self.app.send_task("hold", [self.app.conf.broker_url], queue=self.queue, countdown=seconds)

    def take(self, jobs: int) -> None:
        self.held += [self.channel.basic_get(self.queue) for _ in range(jobs)]

    def finish(self, _: int) -> None:
        while self.held:
            self.held.pop().ack()

    def work(self, heartbeat_seconds: int) -> None:
        """Starts a real worker, which acknowledges as Celery does by default."""
        self.start_worker("--pool=threads", f"--heartbeat-interval={heartbeat_seconds}")

    def solo(self, _: int) -> None:
        self.start_worker("--pool=solo", "--hostname=solo")

    def start_worker(self, *options: str) -> None:
        self.app.task(name="hold")(hold)
        fork(lambda: self.app.worker_main(["--quiet", "worker", "--without-mingle", "--queues", self.queue, *options]))


class Rq:
    """Runs each job in a real worker, which also serves the queue "other"."""

    def __init__(self, url: str, queue: str) -> None:
        import redis
        import rq

        self.url = url
        self.workers: list[BaseProcess] = []
        self.queue = rq.Queue(queue, connection=redis.from_url(url))
        self.other = rq.Queue("other", connection=self.queue.connection)
        self.worker = lambda: rq.SimpleWorker([queue, "other"], connection=redis.from_url(url))

    def send(self, jobs: int) -> None:
        for _ in range(jobs):
            self.queue.enqueue("clients.hold", self.url, job_timeout=-1 if len(self.queue) % 2 else 600)

    def stray(self, _: int) -> None:
        self.other.enqueue("clients.hold", self.url)
        self.take(1)

    def schedule(self, seconds: int) -> None:
        self.queue.enqueue_in(timedelta(seconds=seconds), "clients.hold", self.url)

    def take(self, jobs: int) -> None:
        for _ in range(jobs):
            self.workers.append(fork(self.run_one))

    def run_one(self) -> None:
        worker = self.worker()
        # This can block for a minute, and the process's end closes the connection anyway.
        worker.unsubscribe = lambda: None
        worker.work(burst=True, max_jobs=1, logging_level="ERROR")

    def age(self, _: int) -> None:
        """Leaves the records as they are once a SimpleWorker's job has outlasted its one heartbeat."""
        redis, registry = self.queue.connection, self.queue.started_job_registry.key
        redis.zadd(registry, dict.fromkeys(redis.zrange(registry, 0, -1), time.time() - 10))
        redis.delete(*redis.smembers("rq:workers"))

    def clean(self, _: int) -> None:
        self.worker().clean_registries()

    def finish(self, _: int) -> None:
        self.queue.connection.rpush("may-finish", *range(len(self.workers)))
        while self.workers:
            self.workers.pop().join()


def hold(url: str) -> None:
    """A job that runs until the test lets it finish."""
    import redis

    redis.from_url(url, socket_timeout=None).blpop("may-finish")


if __name__ == "__main__":
    url, queue, library, *options = sys.argv[1:]
    client = {"pika": Pika, "celery": Celery, "rq": Rq}[library](url, queue, *options)
    for line in sys.stdin:
        verb, number = line.split()
        getattr(client, verb)(int(number))
        print("done", flush=True)
