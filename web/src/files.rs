//! The templates and assets, which are inside the binary.

use include_dir::{Dir, include_dir};

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");
static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

pub(crate) fn template(name: &str) -> Option<String> {
    TEMPLATES.get_file(name)?.contents_utf8().map(String::from)
}

pub(crate) fn asset(name: &str) -> Option<&'static str> {
    ASSETS.get_file(name)?.contents_utf8()
}
