// Uses the dashboard in Chromium. The arguments are its address, the browser, and the path of the browser's libraries.
// The server is at the port in REDIS_PORT, with the password `secret` and a few megabytes that it may evict from.

import assert from "node:assert/strict";
import { Redis } from "ioredis";
import { chromium } from "playwright-core";

/** Turns a hang into a failure. No healthy check comes near it. */
const PATIENCE = 60_000;
const MARKUP = `<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'&amp;`;
const BINARY = Buffer.from("bin\x1b[2J\n\xff", "latin1");
const BINARY_SPELT = String.raw`"bin\x1b[2J\n\xff"`;

const [address, executablePath, libraries] = process.argv.slice(2);
const redis = new Redis({ host: "127.0.0.1", port: Number(process.env.REDIS_PORT), password: "secret" });
const browser = await chromium.launch({ executablePath, env: { LD_LIBRARY_PATH: libraries, HOME: process.cwd() } });
/** @type {string[]} */
const faults = [];

/**
 * A page whose clock the checks move on, and whose errors and requests to other sites are faults.
 * @param {string} username
 * @param {import("playwright-core").BrowserContextOptions} options
 */
async function open(username, options = {}) {
  const page = await browser.newPage({ httpCredentials: { username, password: "secret" }, ...options });
  page.setDefaultTimeout(PATIENCE);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(address) || faults.push(request.url()));
  await page.clock.install();
  await page.goto(address);
  return page;
}

/** @typedef {import("playwright-core").Page} Page */

/**
 * Lets the page refresh itself until it shows this.
 * @param {Page} page
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
async function sees(page, selector, hasText = "") {
  const deadline = Date.now() + PATIENCE;
  while ((await page.locator(selector, { hasText }).count()) === 0) {
    if (Date.now() > deadline) assert.fail(`no ${selector} with ${hasText} in: ${await page.innerText("body")}`);
    await page.waitForTimeout(100);
    await page.clock.fastForward(5000);
  }
}

/**
 * @param {Page} page
 * @param {string} key
 * @param {string} verdict
 */
async function ask(page, key, verdict) {
  await page.fill("#key", key);
  await page.press("#key", "Enter");
  await sees(page, "#fate h3", `${key} ${verdict}`);
}

/**
 * @param {number} count
 * @param {(number: number) => (string | number)[]} command
 */
const repeat = (count, command) => redis.pipeline(Array.from({ length: count }, (_, at) => command(at))).exec();

/** @param {Page} page */
async function anEmptyServerSaysSo(page) {
  await sees(page, "#keys .empty", "No key");
  await sees(page, "#prefixes .empty", "no keys");
  await sees(page, "#what-if .empty", "too few reads");
}

/** @param {Page} page */
async function aFloodShowsInEveryPanel(page) {
  await page.fill("#key", "half typed");
  await redis.client("SETNAME", "<b>flooder</b>");
  await repeat(12_000, (at) => ["set", `<i>page</i>:${at}`, "x".repeat(1000)]);
  await repeat(30_000, (at) => ["get", `<i>page</i>:${(at * at) % 11_999}`]);
  await redis.config("SET", "maxmemory-samples", "7");
  await sees(page, "#incidents li", /keys evicted.*<b>flooder<\/b>/);
  await sees(page, "#history .incident");
  await sees(page, "#history polygon");
  await sees(page, "#prefixes .tile", "<i>page</i>:*");
  await sees(page, "#what-if polyline");
  await sees(page, "#what-if .estimate");
  await sees(page, "#findings li", "maxmemory-samples");
  await page.locator("#findings li", { hasText: "maxmemory-samples" }).locator("summary").click();
  await redis.config("SET", "lfu-log-factor", "7");
  await sees(page, "#findings details[open]", "lfu-log-factor");
  await sees(page, "#clients td", "<b>flooder</b>");
  assert.equal(await page.inputValue("#key"), "half typed");
}

/** @param {Page} page */
async function theBoxTellsWhereKeysWent(page) {
  const evicted = await repeat(12_000, (at) => ["exists", `<i>page</i>:${at}`]);
  await ask(page, `<i>page</i>:${evicted?.findLastIndex(([, exists]) => exists === 0)}`, "was evicted");
  await sees(page, "#fate dd", "allkeys-lru");
  await redis.multi().set("a b+c&d", 1).del("a b+c&d").exec();
  await ask(page, "a b+c&d", "was deleted");
  await sees(page, "#fate dd", "<b>flooder</b>");
  await ask(page, "never", "is not there");
}

/** @param {Page} page */
async function namesStayText(page) {
  await redis.set(MARKUP, "x".repeat(200_000));
  await redis.set(BINARY, "x".repeat(100_000));
  for (const spelt of [MARKUP, BINARY_SPELT]) {
    await sees(page, "#keys a", spelt);
    await page.locator("#keys a", { hasText: spelt }).click();
    await sees(page, "#fate h3", `${spelt} is there`);
    assert.equal(await page.inputValue("#key"), spelt);
    await page.reload();
    await sees(page, "#fate h3", `${spelt} is there`);
  }
  await page.click("#by-hits");
  await sees(page, "#keys th", "Hits");
  assert.equal(await page.locator("main :is(img, script, i, .name *)").count(), 0);
  assert.equal(await page.evaluate("window.hacked"), undefined);
}

async function aPhoneInTheDarkShowsWhatItsUserMaySee() {
  await redis.call("ACL", "SETUSER", "ann", "on", ">secret", "~<i>*", "+memory", "+info");
  const page = await open("ann", { colorScheme: "dark", viewport: { width: 380, height: 800 } });
  await sees(page, "#clients .refused", "may not run CLIENT LIST");
  await sees(page, "#status", "Updated");
  assert.doesNotMatch(await page.content(), /flooder|hacked/);
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 380);
  assert.equal(await page.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(14, 19, 26)");
  await page.close();
}

/** @param {Page} page */
async function oldFiguresAreMarkedWhenTheServerGoes(page) {
  redis
    .on("error", () => {})
    .call("SHUTDOWN", "NOSAVE")
    .catch(() => {});
  await sees(page, "#status.stale", "cannot be reached");
}

const page = await open("default");
await anEmptyServerSaysSo(page);
await aFloodShowsInEveryPanel(page);
await theBoxTellsWhereKeysWent(page);
await namesStayText(page);
await aPhoneInTheDarkShowsWhatItsUserMaySee();
assert.deepEqual(faults, []);
await oldFiguresAreMarkedWhenTheServerGoes(page);
redis.disconnect();
await browser.close();
console.log("All checks passed");
