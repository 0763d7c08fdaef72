//! One watch request, read event by event.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Client, Error, Request, Status, decode, within_timeout};

/// Bookmarks come every minute, so a longer silence may be a dead connection. Resuming costs little.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

/// The reply to a watch request.
pub struct Events {
    body: Body,
    partial_line: Vec<u8>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

impl Events {
    /// Sends a watch request.
    pub async fn open(client: &Client, request: Request) -> Result<Self, Error> {
        Ok(Self { body: within_timeout(client.open(request)).await?, partial_line: Vec::new() })
    }

    /// Waits for more of the reply, and gives `take` the type and the object of each event in it. Returns false
    /// once the watch has ended.
    pub async fn read(&mut self, mut take: impl FnMut(&str, &RawValue) -> Result<(), Error>) -> Result<bool, Error> {
        let Ok(Some(frame)) = tokio::time::timeout(LONGEST_SILENCE, self.body.frame()).await else { return Ok(false) };
        let (data, text) =
            (frame.map_err(|error| Error::unanswered(&error))?.into_data().unwrap_or_default(), &mut self.partial_line);
        let complete = data.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| text.len() + end);
        text.extend_from_slice(&data);
        for event in serde_json::Deserializer::from_slice(&text[..complete]).into_iter() {
            let Event { kind, object } = event.map_err(|error| Error::unanswered(&error))?;
            if kind == "ERROR" {
                let Status { code, message } = decode(object)?;
                return Err(Error::Refused { code, message: message.unwrap_or_default(), retry_after: None });
            }
            take(kind, object)?;
        }
        text.drain(..complete);
        Ok(true)
    }
}
