//! Four weeks of a made-up shop's test runs, with flakes, a regression, an outage and stories that lack a test.

use fastrand::Rng;
use testlake_proto::{Attempt, Batch, Capture, FAILED, Outcome, PASSED, Run, SKIPPED, Step, Test, Timestamp};

use Habit::{Broken, Flaky, Skipped, Sound};

const RUNS_PER_DAY: u32 = 3;
const RUNS: u32 = 28 * RUNS_PER_DAY;
const RUN_GAP_MS: f64 = 86_400_000.0 / RUNS_PER_DAY as f64;
pub(super) const FIRST_WITH_EVIDENCE: u32 = RUNS - 8;
const OUTAGE_RUN: u32 = 50;
const OUTAGE: &str = "connect ECONNREFUSED accounts.shop.example:443";

#[derive(Clone, Copy)]
enum Habit {
    Sound,
    /// How often a try fails, and with what.
    Flaky(f64, &'static str),
    /// From which run on it fails, and with what.
    Broken(u32, &'static str),
    Skipped(&'static str),
}

struct Package {
    name: &'static str,
    variants: &'static [&'static str],
    /// Story, name, the element that it checks, and how it behaves.
    tests: &'static [(&'static str, &'static str, &'static str, Habit)],
}

const PACKAGES: [Package; 4] = [
    Package {
        name: "checkout",
        variants: &["chromium", "firefox"],
        tests: &[
            ("CART-1", "adds an item", "#cart-count", Sound),
            ("CART-1", "removes the last item", "#empty-cart", Sound),
            ("CART-2", "applies a voucher", "#discount", Broken(RUNS - 5, "expected \"-10.00\" but found \"-1.00\"")),
            ("CART-2", "refuses an expired voucher", "#voucher-error", Sound),
            ("PAY-1", "pays by card", "#receipt", Flaky(0.12, "Timeout 5000ms exceeded waiting for #receipt")),
            ("PAY-1", "shows a declined card", "#declined", Sound),
            ("PAY-2", "pays by bank transfer", "#transfer", Skipped("the bank's sandbox is not ready")),
        ],
    },
    Package {
        name: "catalogue",
        variants: &["chromium"],
        tests: &[
            ("FIND-1", "finds a product by name", "#results", Sound),
            ("FIND-1", "suggests as you type", "#suggestions", Flaky(0.07, "expected 5 suggestions but found 0")),
            ("FIND-2", "filters by price", "#results", Sound),
            ("FIND-2", "sorts by rating", "#results", Sound),
            ("FIND-3", "compares two products", "#comparison", Skipped("waits for the new design")),
        ],
    },
    Package {
        name: "accounts",
        variants: &["chromium", "webkit"],
        tests: &[
            ("USER-1", "changes the display name", "#profile", Sound),
            ("USER-1", "uploads a picture", "#avatar", Flaky(0.05, "element #avatar is not attached to the page")),
            ("USER-2", "lists past orders", "#orders", Sound),
        ],
    },
    Package {
        name: "warehouse",
        variants: &["chromium"],
        tests: &[
            ("SHIP-1", "reserves stock", "#reserved", Sound),
            ("SHIP-1", "prints a label", "#label", Sound),
            ("SHIP-2", "books a return", "#return-code", Sound),
        ],
    },
];

pub(super) fn run_id(number: u32) -> String {
    format!("build-{}", 1001 + number)
}

/// The same on every call, but for the times, which end at `now`.
pub(super) fn history(now: Timestamp) -> Vec<Batch> {
    let (mut random, mut batches) = (Rng::with_seed(7), Vec::new());
    for number in 0..RUNS {
        let commit = format!("{:012x}", random.u64(..1 << 48));
        for package in &PACKAGES {
            let started_at = now.plus_ms(-f64::from(RUNS - number) * RUN_GAP_MS + random.f64() * 60_000.0);
            let mut runner = Runner { random: &mut random, number, clock: started_at };
            let attempts = runner.package(package);
            let run = Run {
                id: run_id(number),
                project: "shop".into(),
                package: package.name.into(),
                commit: commit.clone(),
                branch: "main".into(),
                started_at: Some(started_at),
                finished_at: Some(runner.clock),
                environment: [("os", "linux"), ("node", "22.4")]
                    .map(|(name, value)| (name.into(), value.into()))
                    .into(),
                ..Run::default()
            };
            batches.push(Batch { run: Some(run), attempts, version: 0 });
        }
    }
    batches
}

struct Runner<'a> {
    random: &'a mut Rng,
    number: u32,
    clock: Timestamp,
}

impl Runner<'_> {
    fn package(&mut self, package: &Package) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        for variant in package.variants {
            for (position, (story, name, element, habit)) in (1..).zip(package.tests) {
                let (suite, condition) = (format!("{}.spec.ts", package.name), format!("TC-{position:02}"));
                let test = Test {
                    suite,
                    name: name.to_string(),
                    story: story.to_string(),
                    condition,
                    tags: vec![format!("@owner:{}", package.name)],
                    ..Test::default()
                };
                for retry in 0..2 {
                    let mut tried = self.attempt(package.name, element, *habit);
                    if self.number >= FIRST_WITH_EVIDENCE && package.name == PACKAGES[0].name {
                        super::evidence::add_to(&mut tried, self.number.is_multiple_of(2) || self.number == RUNS - 1);
                    }
                    let has_failed = tried.result.as_ref().is_some_and(|result| result.status == FAILED);
                    attempts.push(Attempt { test: Some(test.clone()), variant: variant.to_string(), retry, ..tried });
                    if !has_failed {
                        break;
                    }
                }
            }
        }
        attempts
    }

    fn attempt(&mut self, page: &str, element: &str, habit: Habit) -> Attempt {
        let started_at = self.clock;
        // The step that fails, and its error.
        let failure = match habit {
            Skipped(why) => {
                let result = Outcome { status: SKIPPED.into(), error: why.into(), ..Outcome::default() };
                return Attempt { started_at: Some(started_at), result: Some(result), ..Attempt::default() };
            }
            _ if self.number == OUTAGE_RUN => Some((2, OUTAGE)),
            Flaky(rate, error) if self.random.f64() < rate => Some((3, error)),
            Broken(since, error) if self.number >= since => Some((3, error)),
            _ => None,
        };
        let url = format!("https://shop.example/{page}");
        let plan = [
            ("navigate", "Open the shop", "", url.as_str()),
            ("fill", "Fill the password", "#password", "correct-horse-42"),
            ("click", "Sign in", "#sign-in", ""),
            ("assert", &format!("Expect {element}"), element, ""),
        ];
        let mut attempt = Attempt { started_at: Some(started_at), ..Attempt::default() };
        for (index, (kind, label, locator, value)) in (0..=failure.map_or(3, |(step, _)| step)).zip(plan) {
            let error = failure.filter(|(step, _)| *step == index).map_or("", |(_, error)| error);
            let duration_ms = f64::from(self.random.u32(40..900));
            let [r#type, label, locator, value, status, error] =
                [kind, label, locator, value, status(error), error].map(String::from);
            let (started_at, url) =
                (Some(self.clock), if index < 2 { "https://shop.example/sign-in".into() } else { url.clone() });
            attempt.steps.push(Step {
                r#type,
                label,
                locator,
                value,
                url,
                status,
                error,
                started_at,
                duration_ms: Some(duration_ms),
                ..Step::default()
            });
            self.clock = self.clock.plus_ms(duration_ms);
        }
        let error = failure.map_or("", |(_, error)| error);
        attempt.captures.extend(failure.map(|(step, error)| {
            let [kind, name, media_type] = ["console", "console.log", "text/plain"].map(String::from);
            Capture {
                step: Some(step),
                kind,
                name,
                media_type,
                text: format!("[error] {error}\n"),
                ..Capture::default()
            }
        }));
        let duration_ms = Some(self.clock.ms_since(started_at));
        Attempt {
            result: Some(Outcome {
                status: status(error).into(),
                error: error.into(),
                duration_ms,
                ..Outcome::default()
            }),
            ..attempt
        }
    }
}

fn status(error: &str) -> &'static str {
    if error.is_empty() { PASSED } else { FAILED }
}
