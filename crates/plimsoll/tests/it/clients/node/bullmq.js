// Uses BullMQ over ioredis as an application would. The server is on loopback, at the port in REDIS_PORT.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";

/** Turns a hang into a failure. No healthy check comes near it. */
const PATIENCE = 60_000;
const HOUR = 3_600_000;

const connection = new Redis({ host: "127.0.0.1", port: Number(process.env.REDIS_PORT), maxRetriesPerRequest: null });

/**
 * What a check is given. Its queue is its own, and all is closed after it.
 * @typedef {object} Stage
 * @property {Queue} queue
 * @property {QueueEvents} events
 * @property {(processor: import("bullmq").Processor, options?: Partial<import("bullmq").WorkerOptions>) => void} work
 */

/** @param {() => Promise<boolean> | boolean} holds */
async function until(holds) {
  while (!(await holds())) await sleep(10);
}

/** @param {Stage} stage */
async function workersShareJobsAndRunEachOnce({ queue, work }) {
  const numbers = Array.from({ length: 300 }, (_, number) => number);
  /** @type {number[]} */
  const seen = [];
  for (const concurrency of [1, 8]) work(async (job) => void seen.push(job.data.number), { concurrency });
  await queue.addBulk(numbers.map((number) => ({ name: "n", data: { number }, opts: { removeOnComplete: 10 } })));
  await until(async () => seen.length >= numbers.length && (await queue.getActiveCount()) === 0);
  seen.sort((a, b) => a - b);
  assert.deepEqual(seen, numbers);
  assert.deepEqual(await queue.getJobCounts("completed", "waiting"), { completed: 10, waiting: 0 });
}

/** @param {Stage} stage */
async function prioritiesSetTheOrder({ queue, work }) {
  for (const [name, priority] of Object.entries({ d: 2_000_000, b: 5, a: 1, c: 5 })) {
    await queue.add(name, {}, { priority });
  }
  let order = "";
  work(async (job) => {
    order += job.name;
  });
  await until(() => order.length === 4);
  assert.equal(order, "abcd");
}

/** @param {Stage} stage */
async function aDelayedJobWaitsUntilItIsDueOrPromoted({ queue, events, work }) {
  work(async (job) => job.name);
  const distant = await queue.add("distant", {}, { delay: HOUR });
  const soon = await queue.add("soon", {}, { delay: 100 });
  assert.equal(await soon.waitUntilFinished(events), "soon");
  assert.equal(await distant.getState(), "delayed");
  await distant.promote();
  assert.equal(await distant.waitUntilFinished(events), "distant");
}

/** @param {Stage} stage */
async function aJobIsRetriedUntilItsLimit({ queue, events, work }) {
  work(async (job) => {
    if (job.attemptsMade < job.data.failures) throw new Error("not yet");
    return job.attemptsMade;
  });
  const options = { attempts: 3, backoff: { type: "exponential", delay: 10 } };
  const flaky = await queue.add("flaky", { failures: 2 }, options);
  assert.equal(await flaky.waitUntilFinished(events), 2);
  const hopeless = await queue.add("hopeless", { failures: 3 }, options);
  await assert.rejects(hopeless.waitUntilFinished(events), /not yet/);
  const failed = (await queue.getFailed()).map((job) => [job.name, job.attemptsMade]);
  assert.deepEqual(failed, [["hopeless", 3]]);
}

/** @param {Stage} stage */
async function aParentGetsTheResultsOfItsChildren({ queue, events, work }) {
  work(async (job) => Object.values(await job.getChildrenValues()).reduce((sum, n) => sum + n, job.data.own));
  /** @type {(own: number, ...children: import("bullmq").FlowJob[]) => import("bullmq").FlowJob} */
  const node = (own, ...children) => ({ name: "sum", queueName: queue.name, data: { own }, children });
  const flows = new FlowProducer({ connection });
  const tree = await flows.add(node(1, node(20, node(300), node(4000)), node(50_000)));
  assert.equal(await tree.job.waitUntilFinished(events), 54_321);
  await flows.close();
}

/** @param {Stage} stage */
async function eventsTellTheStoryOfAJob({ queue, events, work }) {
  /** @type {unknown[]} */
  const story = [];
  events.on("waiting", () => story.push("waiting"));
  events.on("active", () => story.push("active"));
  events.on("progress", ({ data }) => story.push(data));
  events.on("completed", ({ returnvalue }) => story.push(returnvalue));
  work(async (job) => {
    await job.updateProgress({ share: 0.5 });
    return { text: "naïve ✓" };
  });
  await queue.add("told", {});
  await until(() => story.length >= 4);
  assert.deepEqual(story, ["waiting", "active", { share: 0.5 }, { text: "naïve ✓" }]);
}

/** @param {Stage} stage */
async function aRateLimitHoldsJobsBack({ queue, work }) {
  await queue.addBulk(Array.from({ length: 5 }, () => ({ name: "limited", data: {} })));
  work(async () => {}, { limiter: { max: 3, duration: HOUR } });
  await until(async () => (await queue.getCompletedCount()) >= 3);
  assert.ok((await queue.getRateLimitTtl(3)) > 0);
  assert.deepEqual(await queue.getJobCounts("active", "waiting"), { active: 0, waiting: 2 });
}

/** @param {Stage} stage */
async function aSchedulerRepeatsItsJob({ queue, work }) {
  work(async () => {});
  await queue.upsertJobScheduler("tick", { every: 50 });
  await until(async () => (await queue.getCompletedCount()) >= 3);
  assert.equal(await queue.removeJobScheduler("tick"), true);
  assert.deepEqual(await queue.getJobSchedulers(), []);
}

/** @param {Stage} stage */
async function aQueueDropsDuplicatesAndLeavesNothingBehind({ queue }) {
  for (const name of ["first", "second"]) await queue.add(name, {}, { deduplication: { id: "same" } });
  const names = (await queue.getWaiting()).map((job) => job.name);
  assert.deepEqual(names, ["first"]);
  await queue.obliterate();
  assert.deepEqual(await connection.keys(`bull:${queue.name}:*`), []);
}

/** @param {(stage: Stage) => Promise<void>} check */
async function run(check) {
  const watchdog = setTimeout(() => assert.fail(`gave up waiting in ${check.name}`), PATIENCE);
  const queue = new Queue(check.name, { connection });
  const events = new QueueEvents(check.name, { connection, lastEventId: "0" });
  /** @type {Worker[]} */
  const workers = [];
  // BullMQ would only log these, and try again.
  queue.on("error", assert.ifError);
  events.on("error", assert.ifError);
  await check({
    queue,
    events,
    work: (processor, options) => {
      workers.push(new Worker(check.name, processor, { ...options, connection }).on("error", assert.ifError));
    },
  });
  await Promise.all([...workers, events, queue].map((part) => part.close()));
  clearTimeout(watchdog);
}

await run(workersShareJobsAndRunEachOnce);
await run(prioritiesSetTheOrder);
await run(aDelayedJobWaitsUntilItIsDueOrPromoted);
await run(aJobIsRetriedUntilItsLimit);
await run(aParentGetsTheResultsOfItsChildren);
await run(eventsTellTheStoryOfAJob);
await run(aRateLimitHoldsJobsBack);
await run(aSchedulerRepeatsItsJob);
await run(aQueueDropsDuplicatesAndLeavesNothingBehind);
await connection.quit();
console.log("All checks passed");
