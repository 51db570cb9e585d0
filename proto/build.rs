//! Generates the wire types, with the serde attributes that make their JSON the `native` format.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=testlake");
    let descriptors = protox::compile(["testlake/v1/batch.proto"], ["."])?;

    let mut config = prost_build::Config::new();
    config
        .btree_map(["."])
        .bytes(["."])
        .extern_path(".google.protobuf.Timestamp", "crate::Timestamp")
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]");

    for file in descriptors.file.iter().filter(|file| file.package() == "testlake.v1") {
        for message in &file.message_type {
            for field in &message.field {
                let codec = match (field.r#type().as_str_name(), field.type_name().ends_with("Entry")) {
                    ("TYPE_BYTES", _) => r#"with = "crate::json::base64_text""#,
                    (_, true) => r#"deserialize_with = "crate::json::text_map""#,
                    _ => r#"deserialize_with = "crate::json::null_as_default""#,
                };
                // Protobuf's own JSON printers write lowerCamelCase by default.
                let attribute = format!(
                    r#"#[serde({codec}, alias = "{}", skip_serializing_if = "crate::json::is_default")]"#,
                    field.json_name()
                );
                config.field_attribute(format!(".testlake.v1.{}.{}", message.name(), field.name()), attribute);
            }
        }
    }
    config.compile_fds(descriptors)?;
    Ok(())
}
