//! The flags that reach Kafka.

use rdkafka::ClientConfig;
use testlake_proto::{Problem, ProblemKind};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct Kafka {
    /// host:port, with commas between several
    #[arg(long = "kafka", env = "TESTLAKE_KAFKA")]
    brokers: Option<String>,
    /// The topic of batches
    #[arg(long, env = "TESTLAKE_TOPIC", default_value = "testlake.events")]
    pub(crate) topic: String,
    /// Use TLS, with the system's certificates unless --kafka-ca names others
    #[arg(long, env = "TESTLAKE_KAFKA_TLS", value_parser = clap::builder::FalseyValueParser::new())]
    kafka_tls: bool,
    /// A PEM file of trusted certificates; it implies --kafka-tls
    #[arg(long, env = "TESTLAKE_KAFKA_CA", value_name = "FILE")]
    kafka_ca: Option<String>,
    /// Sign in with SASL
    #[arg(long, env = "TESTLAKE_KAFKA_USERNAME", value_name = "NAME", requires = "kafka_password")]
    kafka_username: Option<String>,
    /// Prefer the variable: other users can see a command line
    #[arg(
        long,
        env = "TESTLAKE_KAFKA_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "PASSWORD"
    )]
    kafka_password: Option<String>,
    /// The SASL mechanism
    #[arg(
        long,
        env = "TESTLAKE_KAFKA_MECHANISM",
        default_value = "SCRAM-SHA-512",
        value_name = "NAME",
        ignore_case = true
    )]
    #[arg(value_parser = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"])]
    kafka_mechanism: String,
    /// Any librdkafka setting; may be repeated
    #[arg(
        long,
        env = "TESTLAKE_KAFKA_OPTION",
        hide_env_values = true,
        value_name = "KEY=VALUE",
        value_delimiter = '\n'
    )]
    kafka_option: Vec<String>,
}

impl Kafka {
    /// `None` when no brokers are named.
    pub(crate) fn config(&self) -> Result<Option<ClientConfig>, Problem> {
        let Some(brokers) = self.brokers.as_ref().filter(|brokers| !brokers.is_empty()) else { return Ok(None) };
        let mut config = ClientConfig::new();
        let has_tls = self.kafka_tls || self.kafka_ca.is_some();
        let protocol =
            [if self.kafka_username.is_some() { "sasl_" } else { "" }, if has_tls { "ssl" } else { "plaintext" }];
        config
            .set("bootstrap.servers", brokers)
            .set("client.id", "testlake")
            .set("security.protocol", protocol.concat());
        if has_tls {
            // The OpenSSL that is built in does not know where this system keeps its certificates.
            config.set("ssl.ca.location", self.kafka_ca.as_deref().unwrap_or("probe"));
        }
        if let Some((username, password)) = self.kafka_username.as_ref().zip(self.kafka_password.as_ref()) {
            config
                .set("sasl.mechanism", self.kafka_mechanism.to_uppercase())
                .set("sasl.username", username)
                .set("sasl.password", password);
        }
        for option in &self.kafka_option {
            let (key, value) = option
                .split_once('=')
                .ok_or_else(|| ProblemKind::BadInput.because("--kafka-option takes KEY=VALUE"))?;
            config.set(key.trim(), value);
        }
        Ok(Some(config))
    }
}
