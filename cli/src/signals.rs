//! Stopping in good order.

use tokio_util::sync::CancellationToken;

/// Cancelled by Ctrl-C or SIGTERM. A second one ends the process at once.
pub(crate) fn stop_token() -> CancellationToken {
    let stop = CancellationToken::new();
    let (token, first) = (stop.clone(), next_signal());
    tokio::spawn(async move {
        first.await;
        token.cancel();
        next_signal().await;
        std::process::exit(130);
    });
    stop
}

/// It listens from the call on, before it is awaited.
#[cfg(unix)]
fn next_signal() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let [mut interrupt, mut terminate] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| signal(kind).expect("these signals can be caught"));
    async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}

#[cfg(not(unix))]
async fn next_signal() {
    tokio::signal::ctrl_c().await.ok();
}
