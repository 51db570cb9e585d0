//! How far the lake is behind the topic. It has a client and a thread of its own, so it is told during a stall too.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use testlake_lake::{Lake, Metrics};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::consumer::Membership;

const EVERY: Duration = Duration::from_secs(1);

pub(crate) fn watch(settings: Settings, lake: Lake, metrics: Metrics, stop: CancellationToken) -> KafkaResult<()> {
    let client: BaseConsumer<Membership> = settings.kafka.create_with_context(Membership::default())?;
    let runtime = Handle::current();
    std::thread::spawn(move || {
        while !stop.is_cancelled() {
            std::thread::sleep(EVERY);
            // Its errors would pile up unread.
            while client.poll(Duration::ZERO).is_some() {}
            let Ok(ends) = ends(&client, &settings) else { continue };
            // Other processors move the lake on too. A store that is down leaves the last position known.
            runtime.block_on(async { tokio::time::timeout(EVERY, lake.snapshot()).await }).ok();
            let snapshot = runtime.block_on(lake.known_snapshot());
            let stored =
                |partition| snapshot.position(&settings.lake_name(partition)).map_or(0, |stored| stored.offset);
            metrics.lag.set(ends.into_iter().map(|(partition, end)| (end - stored(partition)).max(0)).sum());
        }
    });
    Ok(())
}

fn ends(client: &BaseConsumer<Membership>, settings: &Settings) -> KafkaResult<Vec<(i32, i64)>> {
    let mut asked = TopicPartitionList::new();
    let metadata = client.fetch_metadata(Some(&settings.topic), settings.timeout)?;
    for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
        asked.add_partition_offset(&settings.topic, partition.id(), Offset::End)?;
    }
    let ends = client.offsets_for_times(asked, settings.timeout)?;
    Ok(ends.elements().iter().filter_map(|end| Some((end.partition(), end.offset().to_raw()?))).collect())
}
