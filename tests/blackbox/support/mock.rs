//! A stand-in for another party's HTTP service.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

/// On loopback; returns its URL. `answer` is given a request's head and body, and gives a status and a body.
pub(crate) fn mock_server(answer: impl Fn(&str, Vec<u8>) -> (u16, &'static str) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut request = BufReader::new(&connection);
            let head: Vec<String> =
                request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
            request.read_exact(&mut body).unwrap();
            let (status, body) = answer(&head.join("\n"), body);
            let length = body.len();
            write!(
                connection,
                "HTTP/1.1 {status} -\r\nETag: \"1\"\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    url
}
