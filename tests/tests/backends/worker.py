"""A RabbitMQ worker that finishes its job on SIGTERM and outlasts an outage of the broker.

Usage: worker.py URL QUEUE FILE SECONDS. Each job takes SECONDS, and adds its number and the worker's id to FILE. The
worker also ends when FILE is gone, so that none outlives its test.
"""

import os
import signal
import sys
import time

import pika

url, queue, done, seconds = sys.argv[1:]
stop_asked: list[bool] = []
signal.signal(signal.SIGTERM, lambda *_: stop_asked.append(True))


def goes_on():
    return not stop_asked and os.path.exists(done)


def work():
    with pika.BlockingConnection(pika.URLParameters(url)) as connection, open(done, "a", buffering=1) as record:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        for delivery, _, body in channel.consume(queue, inactivity_timeout=0.2):
            if delivery:
                time.sleep(float(seconds))
                record.write(f"{body.decode()} {os.environ['HEADCOUNT_WORKER_ID']}\n")
                channel.basic_ack(delivery.delivery_tag)
            if not goes_on():
                return


while goes_on():
    try:
        work()
    except pika.exceptions.AMQPError:
        time.sleep(0.5)
