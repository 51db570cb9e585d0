//! Routes that describe themselves, so that the OpenAPI document cannot drift from what is served.

use std::any::TypeId;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, on};
use clap::{Arg, Args, Command};
use serde_json::{Map, Value, json};

/// One method of one path.
pub struct Operation {
    method: Method,
    path: &'static str,
    description: Map<String, Value>,
}

pub struct Routes<State> {
    pub router: Router<State>,
    pub operations: Vec<Operation>,
}

impl<State: Clone + Send + Sync + 'static> Default for Routes<State> {
    fn default() -> Self {
        Self { router: Router::new(), operations: Vec::new() }
    }
}

impl<State: Clone + Send + Sync + 'static> Routes<State> {
    pub fn with<Extractors: 'static>(mut self, operation: Operation, handler: impl Handler<Extractors, State>) -> Self {
        let method = MethodFilter::try_from(operation.method.clone()).expect("the method is a usual one");
        self.router = self.router.route(operation.path, on(method, handler));
        self.operations.push(operation);
        self
    }
}

impl Operation {
    pub fn new(method: Method, path: &'static str, summary: &str) -> Self {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let words = path.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !["", "v1"].contains(word));
        let problem = json!({
            "description": "A refusal or a failure",
            "content": {"application/problem+json": {"schema": reference("Problem")}},
        });
        let description = [
            ("operationId", json!(format!("{}_{}", method.as_str().to_lowercase(), Vec::from_iter(words).join("_")))),
            ("summary", json!(summary)),
            ("parameters", names.map(parameter).collect()),
            ("responses", json!({"200": {"description": summary, "content": {}}, "default": problem})),
        ];
        Self { method, path, description: description.into_iter().map(|(key, value)| (key.into(), value)).collect() }
    }

    /// The query parameters are the flags of the same names.
    pub fn asks<Flags: Args>(mut self) -> Self {
        if let Value::Array(parameters) = &mut self.description["parameters"] {
            parameters.extend(Flags::augment_args(Command::default()).get_arguments().map(query_parameter));
        }
        self
    }

    pub fn takes(mut self, media_type: &str, schema: Value) -> Self {
        let body = self.description.entry("requestBody").or_insert_with(|| json!({"required": true}));
        body["content"][media_type] = json!({"schema": schema});
        self
    }

    pub fn takes_file(self, media_type: &str) -> Self {
        self.takes(media_type, json!({"type": "string", "format": "binary"}))
    }

    pub fn gives(mut self, media_type: &str) -> Self {
        self.description["responses"]["200"]["content"][media_type] = json!({});
        self
    }

    pub fn gives_list(mut self) -> Self {
        self.description["responses"]["200"]["content"]["application/json"] = json!({"schema": reference("List")});
        self
    }

    pub fn needs_no_token(mut self) -> Self {
        self.description.insert("security".into(), json!([]));
        self
    }
}

fn reference(schema: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

fn query_parameter(flag: &Arg) -> Value {
    let (parsed, values) = (flag.get_value_parser().type_id(), flag.get_possible_values());
    let schema = if parsed == TypeId::of::<bool>() {
        json!({"type": "boolean"})
    } else if parsed == TypeId::of::<usize>() || parsed == TypeId::of::<u32>() {
        json!({"type": "integer", "minimum": 0})
    } else if values.is_empty() {
        json!({"type": "string"})
    } else {
        json!({"type": "string", "enum": Vec::from_iter(values.iter().map(|value| value.get_name()))})
    };
    let description = flag.get_help().map(ToString::to_string).unwrap_or_default();
    json!({"name": flag.get_id().as_str(), "in": "query", "description": description, "schema": schema})
}

pub fn openapi(operations: impl IntoIterator<Item = Operation>) -> Value {
    let mut paths = json!({});
    for Operation { method, path, description } in operations {
        paths[path][method.as_str().to_lowercase()] = description.into();
    }
    let object = |properties: Value| {
        let required = Vec::from_iter(properties.as_object().into_iter().flat_map(Map::keys));
        json!({"type": "object", "required": required, "properties": properties})
    };
    let text = json!({"type": "string"});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "testlake", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "From `testlake token`, or an OIDC ID token"},
            },
            "schemas": {
                "List": object(json!({
                    "items": {"type": "array", "items": {"type": "object"}, "description": "Keys are SQL column names"},
                    "total": {"type": "integer", "description": "Exact, over all pages"},
                    "next": {"type": ["string", "null"], "description": "The `cursor` of the next page"},
                    "columns": {"type": "array", "items": text},
                })),
                "Problem": object(json!({"type": text, "title": text, "status": {"type": "integer"}, "detail": text})),
            },
        },
    })
}
