// A plain consumer on the JavaScript SDK, which knows nothing of Headcount. On SIGTERM it finishes its job and exits.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { SQS } = require("@aws-sdk/client-sqs");

const note = (line) => fs.appendFileSync("log", `${line}\n`);
const sqs = new SQS();
let running = true;
process.on("SIGTERM", () => {
  running = false;
  note("signalled");
});

async function main(queue) {
  const QueueUrl = queue.startsWith("http") ? queue : (await sqs.getQueueUrl({ QueueName: queue })).QueueUrl;
  while (running) {
    const { Messages = [] } = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 2 });
    for (const { Body, ReceiptHandle } of Messages) {
      note(`start ${Body}`);
      while (!fs.existsSync(Body)) await sleep(100);
      note(`end ${Body}`);
      await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
    }
  }
}

main(process.argv[2] ?? process.env.QUEUE_URL);
