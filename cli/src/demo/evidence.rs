//! The screenshots, requests and heals of the demo's latest runs.

use serde_json::{Value, json};
use testlake_proto::{Attempt, Capture, FAILED};

const SIGN_IN: &[u8] = include_bytes!("screens/sign-in.png");
const CART: &[u8] = include_bytes!("screens/cart.png");
const WRONG_CART: &[u8] = include_bytes!("screens/cart-wrong.png");
/// Where each step after the first acts, in percent of the page.
const TARGETS: [(&str, f64, f64); 3] = [("input", 50.0, 61.0), ("button", 50.0, 74.0), ("b", 73.0, 55.0)];

fn screenshot(step: Option<u32>, phase: &str, image: &'static [u8]) -> Capture {
    let [kind, name, media_type] = ["screenshot".into(), format!("{phase}.png"), "image/png".into()];
    Capture {
        step,
        kind,
        phase: phase.into(),
        name,
        media_type,
        data: image.into(),
        covered: true,
        ..Capture::default()
    }
}

fn document(step: Option<u32>, kind: &str, content: &Value) -> Capture {
    let [name, media_type] = [format!("{kind}.json"), "application/json".into()];
    Capture { step, kind: kind.into(), name, media_type, text: content.to_string(), ..Capture::default() }
}

pub(super) fn add_to(attempt: &mut Attempt, has_healed: bool) {
    let Some(check) = attempt.steps.get(3) else { return };
    let has_failed = check.status == FAILED;
    let (page, discount) = if has_failed && check.locator == "#discount" { (WRONG_CART, -1.0) } else { (CART, -10.0) };
    for (step, (tag, x, y)) in attempt.steps[1..].iter_mut().zip(TARGETS) {
        let measured_url = (step.r#type == "click").then_some("https://shop.example/sign-in");
        step.attributes.insert(
            "element".into(),
            json!({"tag": tag, "viewport_pct": {"x": x, "y": y}, "measured_url": measured_url}).to_string(),
        );
    }
    let (url, token) = ("https://api.shop.example/cart", "Bearer 4f1d9c2ab07e4e5f8d3c");
    let entry = |path: &str, status: u32, time: u32| {
        let request = json!({"method": "GET", "url": format!("https://api.shop.example/{path}"), "headers": []});
        json!({"time": time, "request": request, "response": {"status": status, "headers": [], "content": {"size": 412, "mimeType": "application/json"}}})
    };
    attempt.captures.extend([
        screenshot(Some(1), "after", SIGN_IN),
        screenshot(Some(2), "before", SIGN_IN),
        screenshot(Some(2), "after", page),
        screenshot(None, "visual", page),
        document(Some(2), "api_request", &json!({"method": "GET", "url": url, "headers": {"Accept": "application/json", "Authorization": token}})),
        document(Some(2), "api_response", &json!({"url": url, "status": 200, "headers": {"Content-Type": "application/json"}, "body": {"items": 2, "discount": discount}})),
        document(None, "har", &json!({"log": {"version": "1.2", "entries": [entry("profile", 200, 41), entry("cart", 200, 118), entry("offers", 404, 23)]}})),
    ]);
    attempt.captures.extend(has_failed.then(|| screenshot(Some(3), "failure", page)));
    let heal = json!({"originalSelector": "#sign-in", "healedSelector": "button:has-text(\"Sign in\")", "strategyUsed": "text", "succeeded": true});
    attempt.captures.extend(has_healed.then(|| document(Some(2), "heal", &heal)));
}
