//! Images, without Tesseract.

use image::{ImageFormat, Rgb, RgbImage};

use super::*;

fn white(format: ImageFormat) -> Vec<u8> {
    let mut encoded = std::io::Cursor::new(Vec::new());
    RgbImage::from_pixel(64, 64, Rgb([255; 3])).write_to(&mut encoded, format).unwrap();
    encoded.into_inner()
}

#[test]
fn declared_regions_are_painted_over_in_each_format() {
    let shot = |(name, format)| {
        let mut capture = binary(name, &white(format));
        capture["regions"] = json!([{"x": 0, "y": 0, "width": 16, "height": 16}]);
        capture
    };
    let shots =
        [("pay.png", ImageFormat::Png), ("pay.jpg", ImageFormat::Jpeg), ("home.webp", ImageFormat::WebP)].map(shot);
    let desk = Desk::new();
    desk.write(
        "testlake.toml",
        "[projects.shop.redaction]\nregions = [{ captures = '^pay', x = 48, y = 48, width = 999, height = 999 }]",
    );
    desk.write("n.ndjson", lines([run_of("r", json!({"captures": shots}))])).ok(&["ingest", "n.ndjson"]);
    let darkness = |capture: &testlake_proto::Capture| {
        [8, 32, 56].map(|at| image::load_from_memory(&capture.data).unwrap().to_luma8()[(at, at)].0[0] < 9)
    };
    assert_eq!(
        captures(&desk).values().map(darkness).collect::<Vec<_>>(),
        [[true, false, false], [true, false, true], [true, false, true]]
    );

    desk.write("again.ndjson", desk.everything()).ok(&["ingest", "again.ndjson"]);
    assert_eq!(desk.counts(), "1|1|0|3");
}

#[test]
fn metadata_is_dropped() {
    let (png, jpeg, gif, mut webp) =
        (white(ImageFormat::Png), white(ImageFormat::Jpeg), white(ImageFormat::Gif), white(ImageFormat::WebP));
    let (text, mut sum) = (b"tEXtNote\0tr0ub4dor", flate2::Crc::new());
    sum.update(text);
    webp.extend(b"XMP \x0a\0\0\0tr0ub4dor!");
    let length = (webp.len() as u32 - 8).to_le_bytes();
    webp[4..8].copy_from_slice(&length);
    let files = [
        binary("png", &[&png[..33], &[0, 0, 0, 14], text, &sum.sum().to_be_bytes(), &png[33..], b"tr0ub4dor"].concat()),
        binary(
            "jpeg",
            &[&jpeg[..2], b"\xff\xfe\0\x0btr0ub4dor\xff\xe1\0\x11Exif\0\0tr0ub4dor", &jpeg[2..], b"tr0ub4dor"].concat(),
        ),
        binary("gif", &[&gif[..gif.len() - 1], b"\x21\xfe\x09tr0ub4dor\0\x3b"].concat()),
        binary("webp", &webp),
    ];
    let desk = Desk::holding("n.ndjson", lines([run_of("r", json!({"captures": files}))]));
    lacks(&on_disk(&desk), &["tr0ub4dor"]);
    assert_eq!(
        captures(&desk)
            .values()
            .map(|capture| image::load_from_memory(&capture.data).unwrap().width())
            .collect::<Vec<_>>(),
        [64; 4]
    );
}

#[test]
fn an_unread_image_is_withheld_only_if_a_secret_may_have_been_on_screen() {
    let fill = |locator: &str, input_type: &str| json!({"steps": [{"type": "fill", "locator": locator, "input_type": input_type, "value": "quince-8841"}]});
    let capture = |kind: &str, text: &str| json!({"hide": ["quince-8841"], "captures": [{"kind": kind, "name": "text", "text": text}]});
    let snapshot = lines([json!({"type": "frame-snapshot", "snapshot": {"html": ["P", {}, "key quince-8841"]}})]);
    let cases = [
        ("a password field", fill("#password", "password"), false, false),
        ("a name", fill("#name", "text"), false, false),
        ("an API body", capture("api_response", "{\"body\": \"<html><p>quince-8841\"}"), false, false),
        ("a script", capture("file", "<html><script>go('quince-8841')</script>"), false, false),
        ("a field that shows it", fill("#api-token", "text"), false, true),
        ("a covered field", fill("#api-token", "text"), true, false),
        ("page text", capture("file", "<html><p>key quince-8841</p>"), true, true),
        ("an accessibility snapshot", capture("file", "- paragraph: key quince-8841"), false, true),
        (
            "a trace",
            json!({"hide": ["quince-8841"], "captures": [binary("trace", &zip(&[("f.png", &png()), ("0.trace", snapshot.as_bytes())]))]}),
            false,
            true,
        ),
    ];
    let runs = cases.iter().map(|(name, attempt, is_covered, _)| {
        let (mut attempt, mut files) =
            (attempt.clone(), [binary("shot", &png()), binary("clip", b"\x1a\x45\xdf\xa3 clip")]);
        files.iter_mut().for_each(|file| file["covered"] = (*is_covered).into());
        attempt["captures"] = attempt["captures"].as_array().into_iter().flatten().cloned().chain(files).collect();
        run_of(name, attempt)
    });
    let desk = Desk::new();
    says(
        &desk.write("n.ndjson", lines(runs)).ok(&["ingest", "n.ndjson"]),
        &["8 captures withheld: a secret may have been on screen"],
    );
    for (name, _, is_covered, is_withheld) in cases {
        let marks = if is_covered || is_withheld { "" } else { "[\"unscanned\"]" };
        let query = format!(
            "SELECT digest IS NULL, redactions FROM captures WHERE run_id = '{name}' AND name IN ('shot', 'clip')"
        );
        assert_eq!(desk.rows(&query), [format!("{is_withheld}|{marks}"), format!("{is_withheld}|{marks}")], "{name}");
    }
    lacks(&unzipped(&captures(&desk)["trace"].data), &["f.png"]);
}

#[test]
fn a_damaged_or_vast_image_is_withheld() {
    let (mut vast, mut sum) = (png(), flate2::Crc::new());
    vast[16..24].copy_from_slice(&[0, 0, 0x40, 0, 0, 0, 0x40, 0]);
    sum.update(&vast[12..29]);
    vast[29..33].copy_from_slice(&sum.sum().to_be_bytes());
    let files = [binary("a", b"\x89PNG\r\n\x1a\npassword=tr0ub4dor"), binary("b", &vast)];
    let desk = Desk::holding("n.ndjson", lines([run_of("r", json!({"captures": files}))]));
    assert_eq!(
        desk.rows("SELECT withheld FROM captures ORDER BY name"),
        ["the image is damaged", "the image has over 64 megapixels"]
    );
}
