// Playwright is named here only in types. An install from a path is a link, so requiring it
// would find a second copy, or none.

const { LiveAttempt } = require("./live-attempt");
const { errorText } = require("./outcome");
const { Publisher } = require("./publisher");
const { readSettings } = require("./settings");
const { WorkerLink } = require("./worker-link");

/** @import { FullConfig, FullResult, Reporter, Suite, TestCase, TestError, TestResult, TestStep } from "@playwright/test/reporter" */
/** @import { WorkerMessage } from "./messages" */
/** @typedef {{ config: FullConfig, suite: Suite, publisher: Publisher, workers?: WorkerLink }} Run */

/**
 * Publishes steps and captures to testlake while the tests run.
 * @implements {Reporter}
 */
class TestlakeReporter {
  #startedAt = new Date();
  #options;
  #runsTests;
  /** @type {Run | undefined} */
  #run;
  /** @type {Map<string, LiveAttempt>} */
  #attempts = new Map();
  /** @type {string[]} */
  #errors = [];
  #warnedOfFault = false;

  /** @param {Record<string, unknown>} options */
  constructor(options = {}) {
    this.#options = readSettings(options);
    // `--list` runs nothing, and `merge-reports` replays what the shards have published.
    this.#runsTests = options._mode !== "list" && options._mode !== "merge";
  }

  printsToStdio() {
    return false;
  }

  /**
   * @param {FullConfig} config
   * @param {Suite} suite
   */
  onBegin(config, suite) {
    if (!this.#runsTests) return;
    const { settings, refused } = this.#options;
    if (refused.length > 0) warn(`ignoring unknown or invalid reporter options: ${refused.join(", ")}`);
    try {
      const publisher = new Publisher(process.env.TESTLAKE_BIN || "testlake", warn);
      this.#run = { config, suite, publisher };
      publisher.send({
        run: {
          started_at: this.#startedAt.toISOString(),
          environment: { os: process.platform, arch: process.arch, node: process.versions.node, playwright: config.version },
          shard: config.shard?.current,
          shards: config.shard?.total,
        },
      });
      if (publisher.started) this.#run.workers = new WorkerLink(settings, (message) => this.#onWorkerMessage(message));
    } catch (error) {
      warn(`the reporter could not start: ${error}`);
    }
  }

  /**
   * @param {TestCase} test
   * @param {TestResult} result
   */
  onTestBegin(test, result) {
    this.#guard(({ config, publisher }) => {
      const attempt = new LiveAttempt(test, result, {
        config,
        buffer: this.#options.settings.buffer,
        send: (fragment) => publisher.send({ attempts: [fragment] }),
      });
      this.#attempts.set(test.id, attempt);
    });
  }

  /**
   * @param {TestCase} test
   * @param {TestResult} _result
   * @param {TestStep} step
   */
  onStepBegin(test, _result, step) {
    this.#guard(({ workers }) => this.#attempts.get(test.id)?.beginStep(step, workers?.beginningStepId));
  }

  /**
   * @param {TestCase} test
   * @param {TestResult} _result
   * @param {TestStep} step
   */
  onStepEnd(test, _result, step) {
    this.#guard(() => this.#attempts.get(test.id)?.endStep(step));
  }

  /** @param {TestCase} test */
  onTestEnd(test) {
    this.#guard(() => this.#attempts.get(test.id)?.end());
    this.#attempts.delete(test.id);
  }

  /** @param {TestError} error */
  onError(error) {
    this.#guard(() => this.#errors.push(errorText(error)));
  }

  /** @param {FullResult} result */
  async onEnd({ status }) {
    if (!this.#run) return;
    const { suite, publisher, workers } = this.#run;
    workers?.close();
    // `maxFailures` and a failed set-up project leave tests unrun, under the plain status "failed".
    const leftTestsUnrun = suite.allTests().some((test) => test.results.length === 0);
    await publisher.close({
      finished_at: new Date().toISOString(),
      errors: this.#errors,
      cut_off: status === "interrupted" || status === "timedout" || leftTestsUnrun,
    });
  }

  /** @param {WorkerMessage} message */
  #onWorkerMessage(message) {
    if ("evidence" in message) {
      this.#guard(() => this.#attempts.get(message.testId)?.addEvidence(message.evidence));
    } else if (!this.#warnedOfFault) {
      this.#warnedOfFault = true;
      warn(`steps are published, but captures may be missing: ${message.fault}`);
    }
  }

  /**
   * Playwright fails a run whose reporter throws.
   * @param {(run: Run) => void} action
   */
  #guard(action) {
    if (!this.#run) return;
    try {
      action(this.#run);
    } catch (error) {
      this.#run.publisher.lose(`the reporter failed, so the run is incomplete: ${error}`);
    }
  }
}

/** @param {string} message */
function warn(message) {
  process.stderr.write(`testlake: warning: ${message}\n`);
}

module.exports = TestlakeReporter;
