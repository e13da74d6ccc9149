"""A plain boto3 consumer, which knows nothing of Headcount. A job waits for a file that is named after its body."""

import os
import time
from pathlib import Path

import boto3


def note(line: str) -> None:
    with Path("log").open("a") as log:
        log.write(f"{line}\n")


sqs = boto3.client("sqs")
queue = sqs.get_queue_url(QueueName=os.environ["QUEUE_URL"].rsplit("/", 1)[1])["QueueUrl"]
note(f"speaks {sqs.meta.service_model.protocol}")
while True:
    messages = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=2).get("Messages", [])
    for message in messages:
        name = message["Body"]
        sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=600)
        note(f"start {name}")
        while not Path(name).exists():
            time.sleep(0.1)
        sqs.send_message(QueueUrl=os.environ["RESULTS_URL"], MessageBody=f"<{name}> & é+")
        note(f"end {name}")
    if messages:
        entries = [{"Id": str(n), "ReceiptHandle": message["ReceiptHandle"]} for n, message in enumerate(messages)]
        sqs.delete_message_batch(QueueUrl=queue, Entries=entries)
