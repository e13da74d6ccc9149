"""A boto3 batch consumer: each slot receives ten messages, runs a command for each in order, and deletes all ten.

Usage: batch_consumer.py QUEUE_URL SLOTS COMMAND...
"""

import subprocess
import sys
from threading import Thread

import boto3
from botocore.config import Config

url, slots, command = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
sqs = boto3.client("sqs", config=Config(max_pool_connections=slots))


def consume() -> None:
    while True:
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20).get("Messages", [])
        for message in messages:
            subprocess.run(command, input=message["Body"].encode(), check=True)
        entries = [{"Id": str(place), "ReceiptHandle": it["ReceiptHandle"]} for place, it in enumerate(messages)]
        if entries:
            sqs.delete_message_batch(QueueUrl=url, Entries=entries)


for _ in range(slots):
    Thread(target=consume).start()
