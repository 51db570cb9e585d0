use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn the_demo_answers_the_three_questions_and_serves_them() {
    let desk = Desk::new().with(&[("TESTLAKE_LAKE", "mine")]);
    let demo = desk.listen(&["demo"]);
    says(&demo.greeting, &["connect ECONNREFUSED", "pays by card", "failing", "gap"]);

    let distinct = |route, column| Vec::from_iter(BTreeSet::from_iter(cells(&demo.json(route), column)));
    assert_eq!(distinct("/v1/flaky", "test_name"), ["pays by card", "suggests as you type", "uploads a picture"]);
    assert_eq!(distinct("/v1/coverage?status=failed", "story"), ["CART-2"]);
    assert_eq!(distinct("/v1/search?q=ECONNREFUSED&limit=0", "package").len(), 4);
    assert_eq!(demo.json("/v1/search?q=correct-horse")["total"], 0);
    assert_eq!(demo.stop(), 0);
    assert!(!desk.path("mine").exists());
}
