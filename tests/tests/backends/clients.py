"""Publishes and holds jobs through a queue's own client library.

Usage: clients.py LIBRARY URL QUEUE. Each line of input is "send N", "take N" or "finish N", and is answered "done".
"""

import itertools
import multiprocessing
import sys
import time


class Pika:
    """A queue whose name has "quorum" or "stream" in it is of that type."""

    def __init__(self, url, queue):
        import pika

        self.properties = lambda: pika.BasicProperties(timestamp=int(time.time()), delivery_mode=2)
        self.channel = pika.BlockingConnection(pika.URLParameters(url + "?heartbeat=0")).channel()
        self.queue = queue
        kind = next((kind for kind in ("quorum", "stream") if kind in queue), "classic")
        self.channel.queue_declare(queue, durable=True, arguments={"x-queue-type": kind})
        self.numbers = itertools.count(1)

    def send(self, jobs):
        for _ in range(jobs):
            self.channel.basic_publish("", self.queue, str(next(self.numbers)), self.properties())
        self.channel.queue_declare(self.queue, passive=True)

    def take(self, jobs):
        for _ in range(jobs):
            self.last = self.channel.basic_get(self.queue)[0].delivery_tag

    def finish(self, _):
        self.channel.basic_ack(self.last, multiple=True)

    def hoard(self, _):
        self.channel.basic_consume(self.queue, lambda *_: None)
        self.channel.basic_consume(self.queue, lambda *_: None, auto_ack=True)


class Celery:
    """Holds messages unacknowledged, as a worker does under acks_late."""

    def __init__(self, url, queue):
        import celery

        self.app, self.queue, self.held = celery.Celery(broker=url), queue, []
        self.channel = self.app.connection().channel()

    def send(self, jobs):
        for job in range(jobs):
            self.app.send_task("hold", [self.app.conf.broker_url], queue=self.queue, priority=job % 10)

    def take(self, jobs):
        self.held += [self.channel.basic_get(self.queue) for _ in range(jobs)]

    def finish(self, _):
        while self.held:
            self.held.pop().ack()

    def work(self, _):
        """Starts a real worker, with Celery's defaults."""
        self.app.task(name="hold")(hold)
        arguments = ["--quiet", "worker", "--pool=threads", "--without-mingle", "--queues", self.queue]
        multiprocessing.get_context("fork").Process(target=self.app.worker_main, args=[arguments]).start()


class Rq:
    """Runs each job in a real worker."""

    def __init__(self, url, queue):
        import redis
        import rq

        self.url, self.workers = url, []
        self.queue = rq.Queue(queue, connection=redis.from_url(url))
        self.worker = lambda: rq.SimpleWorker([self.queue], connection=redis.from_url(url))

    def send(self, jobs):
        for _ in range(jobs):
            self.queue.enqueue("clients.hold", self.url, job_timeout=-1 if len(self.queue) % 2 else 600)

    def schedule(self, seconds):
        from datetime import timedelta

        self.queue.enqueue_in(timedelta(seconds=seconds), "clients.hold", self.url)

    def take(self, jobs):
        for _ in range(jobs):
            self.workers.append(multiprocessing.get_context("fork").Process(target=self.run_one))
            self.workers[-1].start()

    def run_one(self):
        self.worker().work(burst=True, max_jobs=1, logging_level="ERROR")

    def finish(self, _):
        self.queue.connection.rpush("may-finish", *range(len(self.workers)))
        while self.workers:
            self.workers.pop().join()


def hold(url):
    """A job that runs until the test lets it finish."""
    import redis

    redis.from_url(url, socket_timeout=None).blpop("may-finish")


if __name__ == "__main__":
    client = {"pika": Pika, "celery": Celery, "rq": Rq}[sys.argv[1]](*sys.argv[2:])
    for line in sys.stdin:
        verb, number = line.split()
        getattr(client, verb)(int(number))
        print("done", flush=True)
