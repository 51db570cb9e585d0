const { captureOf } = require("./attachments");
const { identify } = require("./identity");
const { outcomeOf } = require("./outcome");
const { RollingBuffer, asLog } = require("./rolling-buffer");
const { describeStep, isPublished } = require("./steps");

/** @import { FullConfig, TestCase, TestResult, TestStep } from "@playwright/test/reporter" */
/** @import { Attachment } from "./attachments" */
/** @import { Evidence, StepFacts } from "./messages" */
/** @import { Attempt } from "./native" */
/** @typedef {{ index: number, id?: string, facts: StepFacts }} OpenStep */

/** Publishes one attempt in fragments: its start, each step and capture, then its result. */
class LiveAttempt {
  #test;
  #result;
  #config;
  #send;
  #identity;
  #stepCount = 0;
  /** @type {WeakMap<TestStep, number>} */
  #indexes = new WeakMap();
  /** @type {Map<TestStep, OpenStep>} */
  #openSteps = new Map();
  /** @type {RollingBuffer<string>} */
  #lastSteps;
  /** @type {WeakSet<Attachment>} */
  #sentAttachments = new WeakSet();

  /**
   * @param {TestCase} test
   * @param {TestResult} result
   * @param {{ config: FullConfig, buffer: number, send: (attempt: Attempt) => void }} run
   */
  constructor(test, result, { config, buffer, send }) {
    this.#test = test;
    this.#result = result;
    this.#config = config;
    this.#send = send;
    this.#lastSteps = new RollingBuffer(buffer);
    this.#identity = { ...identify(test, config), retry: result.retry, started_at: result.startTime.toISOString() };
    this.#publish({});
  }

  /**
   * @param {TestStep} step
   * @param {string | undefined} id The name by which the worker's evidence will refer to it.
   */
  beginStep(step, id) {
    if (!isPublished(step)) return;
    const index = this.#stepCount++;
    this.#indexes.set(step, index);
    this.#openSteps.set(step, { index, id, facts: {} });
  }

  /** @param {Evidence} evidence */
  addEvidence({ stepId, facts, capture }) {
    const open = stepId ? this.#openSteps.values().find(({ id }) => id === stepId) : undefined;
    if (open) Object.assign(open.facts, facts);
    if (capture) this.#publish({ captures: [{ ...capture, step: open?.index }] });
  }

  /** @param {TestStep} step */
  endStep(step) {
    const open = this.#openSteps.get(step);
    if (open) {
      this.#openSteps.delete(step);
      const finished = { index: open.index, parent: this.#indexOf(step.parent), ...describeStep(step), ...open.facts };
      this.#publish({ steps: [finished] });
      // No value and no call log: in a plain log, nothing marks them as typed input.
      this.#lastSteps.push(`${finished.started_at} ${finished.status} ${finished.duration_ms} ms ${finished.label}`);
    }
    this.#attach(step.attachments, this.#indexOf(step));
  }

  end() {
    for (const step of [...this.#openSteps.keys()].reverse()) this.endStep(step);
    this.#attach(this.#result.attachments, undefined);

    const result = outcomeOf(this.#test, this.#result);
    if (result.status === "failed" && this.#lastSteps.items.length > 0) {
      const text = asLog(this.#lastSteps);
      this.#publish({ captures: [{ kind: "file", phase: "failure", name: "steps.log", media_type: "text/plain", text }] });
    }
    // A test can annotate itself while it runs, so its story is read again.
    const { test } = identify(this.#test, this.#config);
    this.#publish({ test, attributes: attributesOf(this.#test), result });
  }

  /**
   * The index of the step, or of the nearest published step around it.
   * @param {TestStep | undefined} step
   * @returns {number | undefined}
   */
  #indexOf(step) {
    return step && (this.#indexes.get(step) ?? this.#indexOf(step.parent));
  }

  /**
   * @param {Attachment[]} attachments
   * @param {number | undefined} step
   */
  #attach(attachments, step) {
    for (const attachment of attachments) {
      // A leading underscore is Playwright's mark for an attachment that reports must not show.
      if (this.#sentAttachments.has(attachment) || attachment.name.startsWith("_")) continue;
      this.#sentAttachments.add(attachment);
      this.#publish({ captures: [{ ...captureOf(attachment), step }] });
    }
  }

  /** @param {Partial<Attempt>} fragment */
  #publish(fragment) {
    this.#send({ ...this.#identity, ...fragment });
  }
}

/** @param {TestCase} test */
function attributesOf(test) {
  const described = test.annotations.filter(({ type, description }) => description && type !== "story" && type !== "condition");
  return Object.fromEntries(described.map(({ type, description }) => [type, String(description)]));
}

exports.LiveAttempt = LiveAttempt;
