//! The dispatcher's own thread.
//!
//! All that it does passes through one state machine, so more threads would mostly wake each other. And to be woken
//! for each reply costs more than the reply does, so while many writes are under way it takes short naps instead.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

const NAP: Duration = Duration::from_millis(2);
/// With this many, the API server has enough to do meanwhile.
const BUSY: usize = 32;

/// Each write that is under way holds a clone.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<()>);

/// Does `work` on a new thread, until it ends or this future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl AsyncFnOnce(InFlight) -> T + Send + 'static) -> io::Result<T> {
    let (in_flight, (mut report, outcome)) = (InFlight::default(), oneshot::channel());
    let writes = Arc::downgrade(&in_flight.0);
    std::thread::Builder::new().name("dispatcher".into()).stack_size(8 << 20).spawn(move || {
        let nap = move || _ = (writes.strong_count() > BUSY).then(|| std::thread::sleep(NAP));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build()?;
        runtime.block_on(async {
            tokio::select! {
                outcome = work(in_flight) => drop(report.send(outcome)),
                () = report.closed() => {}
            }
        });
        io::Result::Ok(())
    })?;
    outcome.await.map_err(|_| io::Error::other("its thread has failed"))
}
