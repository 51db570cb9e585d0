// The parts of testlake's native format (proto/testlake/v1) that this reporter writes.

export type Status = "passed" | "failed" | "skipped";

export interface Batch {
  run?: Run;
  attempts?: Attempt[];
}

export interface Run {
  started_at?: string;
  finished_at?: string;
  environment?: Record<string, string>;
  shard?: number;
  shards?: number;
  errors?: string[];
  cut_off?: boolean;
}

export interface Attempt {
  test: Test;
  variant: string;
  retry: number;
  started_at: string;
  steps?: Step[];
  captures?: Capture[];
  attributes?: Record<string, string>;
  result?: Outcome;
}

export interface Test {
  suite: string;
  name: string;
  file: string;
  tags: string[];
  occurrence: number;
  story?: string;
  condition?: string;
}

export interface Outcome {
  status: Status;
  reason?: string;
  duration_ms: number;
  error?: string;
  stack?: string;
  stdout?: string;
  stderr?: string;
}

export interface Step {
  index: number;
  parent?: number;
  type: string;
  label: string;
  locator?: string;
  input_type?: string;
  value?: string;
  url?: string;
  status: Status;
  reason?: string;
  started_at: string;
  duration_ms: number;
  error?: string;
}

export interface Capture {
  step?: number;
  kind: "screenshot" | "video" | "har" | "console" | "api_request" | "api_response" | "trace" | "file";
  phase?: string;
  name: string;
  media_type: string;
  data?: string;
  text?: string;
  withheld?: string;
  covered?: boolean;
}
