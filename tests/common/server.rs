//! A web server on loopback, for downloads.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// Answers each request with these bytes, and holds the connection open. As a proxy, it does so through the
/// tunnel. Returns its URL.
pub fn answer(response: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut first = None;
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                let is_tunnel = first.get_or_insert(line.clone()).starts_with("CONNECT");
                if line.is_empty() {
                    first = None;
                    let _ = (&stream).write_all(if is_tunnel { b"HTTP/1.1 200 OK\r\n\r\n" } else { &response });
                }
            }
        }
    });
    url
}

pub fn serve(body: &[u8]) -> String {
    answer([format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat())
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
