//! A proxy in front of MinIO that shows a test every HTTP request before passing it on.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::variable;

/// Requests by kind.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Counts {
    pub listings: usize,
    pub gets: usize,
    pub heads: usize,
    pub bulk_deletes: usize,
    pub others: usize,
}

pub struct Proxy {
    pub endpoint: String,
    counts: Arc<Mutex<Counts>>,
}

impl Proxy {
    pub fn new() -> Self {
        Self::calling(|_| {})
    }

    /// `before` gets the first line of each request.
    pub fn calling(before: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let counts = Arc::new(Mutex::new(Counts::default()));
        let shared = Arc::clone(&counts);
        let observe = Arc::new(move |line: &str| {
            shared.lock().unwrap().add(line);
            before(line);
        });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let observe = Arc::clone(&observe);
                thread::spawn(move || relay(client, observe.as_ref()));
            }
        });
        Self { endpoint, counts }
    }

    /// The requests since the last call.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.counts.lock().unwrap())
    }
}

impl Counts {
    fn add(&mut self, line: &str) {
        *match line.split_once(' ') {
            Some(("GET", target)) if target.contains("list-type=2") => &mut self.listings,
            Some(("GET", _)) => &mut self.gets,
            Some(("HEAD", _)) => &mut self.heads,
            Some(("POST", target)) if target.contains("?delete") => &mut self.bulk_deletes,
            _ => &mut self.others,
        } += 1;
    }
}

fn relay(client: TcpStream, observe: &impl Fn(&str)) -> io::Result<()> {
    let mut server = TcpStream::connect(variable("FASTSCAN_MINIO").trim_start_matches("http://"))?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut answers, &mut back);
        back.shutdown(Shutdown::Both)
    });
    let (mut requests, mut head) = (BufReader::new(client), String::new());
    while requests.read_line(&mut head)? > 0 {
        if head.ends_with("\r\n\r\n") {
            observe(head.lines().next().unwrap_or_default());
            server.write_all(head.as_bytes())?;
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let length = length.map_or(0, |length| length.parse().unwrap());
            io::copy(&mut requests.by_ref().take(length), &mut server)?;
            head.clear();
        }
    }
    server.shutdown(Shutdown::Both)
}
