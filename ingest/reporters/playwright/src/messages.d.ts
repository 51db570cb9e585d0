// What a worker tells the reporter.

import type { Capture, Step } from "./native";

/** What Playwright's own step leaves out, cuts short or overstates. */
export type StepFacts = Partial<Pick<Step, "value" | "input_type" | "url" | "duration_ms">>;

export interface Evidence {
  /** Playwright's id of the step; absent for evidence of the whole attempt. */
  stepId?: string;
  facts?: StepFacts;
  capture?: Capture;
}

export type WorkerMessage = { testId: string; evidence: Evidence } | { fault: string };
