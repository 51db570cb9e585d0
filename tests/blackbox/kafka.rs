//! The publisher and the processor.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::json;

use crate::support::*;

const TOPIC: &str = "testlake.events";

type Cluster = MockCluster<'static, DefaultProducerContext>;

pub(crate) fn cluster() -> (Cluster, Desk) {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic(TOPIC, 2, 1).unwrap();
    let desk = Desk::new().with(&[("TESTLAKE_KAFKA", &cluster.bootstrap_servers()), ("TESTLAKE_FLUSH_AGE", "50ms")]);
    (cluster, desk)
}

/// As a client that is not ours.
pub(crate) fn publish(cluster: &Cluster, values: &[String]) {
    let producer: BaseProducer =
        rdkafka::ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    for value in values {
        let headers = OwnedHeaders::new().insert(Header { key: "content-type", value: Some("application/json") });
        producer.send(BaseRecord::<(), _>::to(TOPIC).partition(0).payload(value).headers(headers)).unwrap();
    }
    producer.flush(Duration::from_secs(30)).unwrap();
}

#[test]
fn resending_and_a_kill_change_no_count() {
    let (_cluster, desk) = cluster();
    let runs = |count: u32| lines((0..count).map(|number| signed_in(&number.to_string())));
    let first = desk.listen(&["serve"]);
    desk.write("n.ndjson", runs(20)).ok(&["ingest", "n.ndjson"]);
    eventually("20|20|40|20", || desk.counts());
    desk.write("n.ndjson", runs(40)).ok(&["ingest", "n.ndjson"]);
    drop(first);

    // Kafka knows no offsets of a new group, so only the lake's can tell where to go on.
    let second = desk.listen(&["serve", "--group", "another"]);
    assert_eq!(second.post("/v1/events", runs(50)).send().unwrap().status(), 200);
    eventually("50|50|100|50", || desk.counts());
    assert_eq!(second.stop(), 0);
    assert_eq!(desk.counts(), "50|50|100|50");
}

#[test]
fn an_unreadable_message_is_a_reject_and_what_follows_is_redacted() {
    let (cluster, desk) = cluster();
    publish(
        &cluster,
        &["private words".into(), json!({"run": {"branch": "private"}}).to_string(), signed_in("r").to_string()],
    );
    let _server = desk.listen(&["serve"]);
    eventually("1|1|2|1", || desk.counts());
    assert_eq!(
        desk.rows("SELECT kafka_offset, reason FROM rejects ORDER BY 1"),
        ["0|column 1: expected value", "1|run.id is missing"]
    );
    let stored = desk.everything();
    assert!(!stored.contains("private") && !stored.contains("tr0ub4dor"), "{stored}");
}

#[test]
fn a_large_report_is_split_and_a_large_capture_travels_by_reference() {
    let (_cluster, desk) = cluster();
    let mut batch = signed_in("r");
    batch["attempts"][0]["captures"][0] = json!({"name": "log", "text": "a long log\n".repeat(200_000)});
    let names: Vec<String> = (0..6000).map(|number| format!("{number} {}", "name ".repeat(40))).collect();
    desk.write("n.ndjson", lines([batch]))
        .write("r.xml", junit("s", &names.iter().map(String::as_str).collect::<Vec<_>>()));
    says(&desk.fails(2, &["ingest", "n.ndjson"]), &["too large for Kafka", "--lake or --server"]);

    let _server = desk.listen(&["serve"]);
    desk.ok(&["ingest", "n.ndjson", "r.xml", "--lake", ".testlake"]);
    eventually("2|6001|2|1", || desk.counts());
    assert_eq!(desk.rows("SELECT size_bytes, withheld FROM captures"), ["2200000|"]);
    assert_eq!(desk.list(&["runs"], "incomplete"), ["false"; 2]);
}

#[test]
fn a_message_that_the_broker_refuses_is_no_success() {
    let (cluster, desk) = cluster();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 20]);
    says(&desk.write("n.ndjson", lines([signed_in("r")])).fails(3, &["ingest", "n.ndjson"]), &[TOPIC, "authorization"]);
}

#[test]
fn messages_that_kafka_lost_stop_the_processor_until_the_gap_is_accepted() {
    let (cluster, desk) = cluster();
    publish(&cluster, &[signed_in("first").to_string()]);
    let server = desk.listen(&["serve"]);
    eventually("1|1|2|1", || desk.counts());
    assert_eq!(server.stop(), 0);
    // The mock keeps 5 MiB of a partition.
    publish(&cluster, &vec![json!({"run": {"id": "later"}, "padding": "x".repeat(900_000)}).to_string(); 9]);

    says(
        &desk.fails(4, &["serve", "--listen", "127.0.0.1:0", "--group", "second"]),
        &["Kafka deleted offsets 1 to", "--accept-gaps"],
    );
    let _server = desk.listen(&["serve", "--group", "third", "--accept-gaps"]);
    eventually("2|1|2|1", || desk.counts());
    says(&desk.rows("SELECT reason FROM rejects").concat(), &["Kafka deleted offsets 1 to"]);
}
