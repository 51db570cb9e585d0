const { spawn } = require("node:child_process");
const { within } = require("./deadline");

/** @import { Batch, Run } from "./native" */

const LIMITS = { maxQueuedBytes: 128 * 1024 * 1024, exitWaitMs: 15_000 };

/**
 * The `testlake ingest - --live` child, which redacts, sends and spools.
 * Nothing here throws or blocks; a run that lost anything does not read as complete.
 */
class Publisher {
  #child;
  #warn;
  #limits;
  /** @type {Promise<true>} */
  #exited;
  #lostEvidence = false;
  #overflowed = false;
  #closing = false;

  /**
   * @param {string} program
   * @param {(message: string) => void} warn
   */
  constructor(program, warn, limits = LIMITS) {
    this.#warn = warn;
    this.#limits = limits;
    // In its own session the child outlives a killed runner, and stores what it was given.
    // Its stderr is inherited because a pipe would break with the runner.
    this.#child = spawn(program, ["ingest", "-", "--live"], {
      detached: true,
      windowsHide: true,
      stdio: ["pipe", "ignore", "inherit"],
    });
    this.#child.unref();
    // The pipe breaks when the child ends, which is reported below with its cause.
    this.#child.stdin.on("error", () => {});
    this.#exited = new Promise((resolve) => {
      this.#child.on("error", (error) => {
        this.lose(`nothing is published: ${error.message}; put testlake on PATH or set TESTLAKE_BIN`);
        resolve(true);
      });
      this.#child.on("exit", (code, signal) => {
        if (code !== 0 || !this.#closing) {
          this.lose(`testlake ingest ended with ${signal ?? `status ${code}`}; the run may be missing or incomplete`);
        }
        resolve(true);
      });
    });
  }

  get started() {
    return this.#child.pid !== undefined;
  }

  /** @param {Batch} batch */
  send(batch) {
    const { stdin } = this.#child;
    if (!stdin.writable || this.#overflowed) return;
    const line = Buffer.from(`${JSON.stringify(batch)}\n`);
    if (stdin.writableLength + line.length > this.#limits.maxQueuedBytes) {
      // For good: a dropped line may have named a secret that later lines contain.
      this.#overflowed = true;
      this.lose("testlake ingest is not keeping up, so evidence is dropped and the run is incomplete");
      return;
    }
    stdin.write(line);
  }

  /**
   * Records that some evidence will not arrive. Only the first loss is reported.
   * @param {string} message
   */
  lose(message) {
    if (!this.#lostEvidence) this.#warn(message);
    this.#lostEvidence = true;
  }

  /** @param {Run} end */
  async close(end) {
    this.#closing = true;
    const run = this.#lostEvidence ? { ...end, cut_off: true } : end;
    this.#child.stdin.end(`${JSON.stringify({ run })}\n`);
    if (await within(this.#limits.exitWaitMs, this.#exited)) return;

    this.lose(`testlake ingest did not finish in ${this.#limits.exitWaitMs / 1000} s; the run may be incomplete`);
    // Left alive, it would hold the runner's stderr open and so stall a shell pipeline.
    this.#child.kill("SIGKILL");
    this.#child.stdin.destroy();
  }
}

exports.Publisher = Publisher;
