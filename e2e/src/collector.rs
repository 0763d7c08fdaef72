//! An OpenTelemetry collector.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};

/// One export: its path, such as `/v1/traces`, and its body.
pub type Export = (String, Vec<u8>);

/// Receives OTLP over HTTP until the process ends. Returns its URL too.
pub fn collect() -> (String, Receiver<Export>) {
    let (listener, (exports, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().map_while(Result::ok).for_each(|it| _ = receive(it, &exports)));
    (endpoint, received)
}

fn receive(connection: TcpStream, exports: &Sender<Export>) -> Option<()> {
    let mut connection = BufReader::new(connection);
    let head: Vec<_> = connection.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut body = vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
    connection.read_exact(&mut body).ok()?;
    connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok()?;
    exports.send((head[0].split(' ').nth(1)?.into(), body)).ok()
}
