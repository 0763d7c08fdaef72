//! Stands in for a Service: it passes connections on to whichever backend answers, and can be made to misbehave.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;

use crate::RUNTIME;

/// It ends when it is dropped.
pub struct Relay {
    cuts: watch::Sender<()>,
    gate: Arc<RwLock<()>>,
    task: JoinSet<()>,
}

impl Relay {
    /// Listens at `address`.
    pub fn new(address: &str, mut backends: Vec<String>) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let (cuts, gate, mut task) = (watch::Sender::new(()), Arc::new(RwLock::new(())), JoinSet::new());
        let relay = (cuts.clone(), Arc::clone(&gate));
        let serve = async move {
            while let Ok((client, _)) = listener.accept().await {
                backends.rotate_left(1);
                let (backends, mut cut, gate) = (backends.clone(), relay.0.subscribe(), Arc::clone(&relay.1));
                tokio::spawn(async move {
                    let Some(server) = connect(&backends).await else { return };
                    let [(from_client, to_client), (from_server, to_server)] =
                        [client, server].map(|stream| (stream.set_nodelay(true), stream.into_split()).1);
                    tokio::select! {
                        _ = pass_on(from_client, to_server, &gate) => {}
                        _ = pass_on(from_server, to_client, &gate) => {}
                        _ = cut.changed() => {}
                    }
                });
            }
        };
        task.spawn_on(serve, RUNTIME.handle());
        Self { cuts, gate, task }
    }

    /// Breaks every connection.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Passes nothing on for this long, and loses nothing.
    pub fn stall(&self, time: Duration) {
        let _closed = self.gate.blocking_write();
        std::thread::sleep(time);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort_all();
        while RUNTIME.block_on(self.task.join_next()).is_some() {}
        self.cut();
    }
}

async fn connect(backends: &[String]) -> Option<TcpStream> {
    for backend in backends {
        if let Ok(stream) = TcpStream::connect(backend).await {
            return Some(stream);
        }
    }
    None
}

async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, gate: &RwLock<()>) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = from.read(&mut buffer).await? {
        drop(gate.read().await);
        to.write_all(&buffer[..count]).await?;
    }
    Ok(())
}
