use http::StatusCode;

use super::*;
use crate::handler::respond;

#[tokio::test]
async fn a_large_response_goes_out_whole_in_chunks() {
    let whole: Vec<u8> = (0..(1 << 20) + 5).map(|index| (index % 251) as u8).collect();
    let (mut body, mut chunks) = (respond(StatusCode::OK, "text/plain", whole.clone()).into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        chunks.push(frame.unwrap().into_data().unwrap());
    }
    assert_eq!(chunks.len(), 17);
    assert!(chunks.concat() == whole);
}
