//! A mock hub that serves only what a mirror must, and whose responses a test can alter.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use percent_encoding::percent_decode_str;
use ring::digest;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::json;

use super::{REPO, content};
use crate::hub::{download::hex, http::cryptography};

/// A certificate for 127.0.0.1, self-signed with the Ed25519 key that has [`KEY_SEED`].
pub const CERTIFICATE: &str = include_str!("loopback.crt");
const KEY_SEED: [u8; 32] = [7; 32];

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<HubState>>,
}

type Files = BTreeMap<String, Arc<[u8]>>;
type Tamper = Box<dyn FnMut(&Request, &mut Response) + Send>;

#[derive(Default)]
struct HubState {
    /// The files of each commit, from the first to the head of `main`.
    history: Vec<Files>,
    branches: BTreeMap<String, usize>,
    requests: Vec<Request>,
    tamper: Option<Tamper>,
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub has_range: bool,
    pub offset: usize,
    /// The end of a range that has one.
    pub end: Option<usize>,
    pub authorization: Option<String>,
}

impl Request {
    pub fn is_download(&self) -> bool {
        self.path.contains("/resolve/")
    }
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// If this is set, only so many bytes of the body are sent.
    pub cut: Option<usize>,
    /// Whether the hub then stays silent until the client hangs up.
    pub stall: bool,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }

    pub fn replace(&mut self, old: &str, new: &str) {
        self.body = String::from_utf8_lossy(&self.body).replace(old, new).into();
    }
}

impl Hub {
    pub fn start(files: &[&str]) -> Self {
        Self::listen(files, false)
    }

    pub fn start_with_tls(files: &[&str]) -> Self {
        Self::listen(files, true)
    }

    fn listen(files: &[&str], tls: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let files = files.iter().map(|file| (file.to_string(), content(file).into())).collect();
        let hub = Self { url, state: Arc::new(Mutex::new(HubState { history: vec![files], ..HubState::default() })) };
        let state = hub.state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || {
                    if tls {
                        serve(rustls::StreamOwned::new(tls_session(), socket), &state)
                    } else {
                        serve(socket, &state)
                    }
                });
            }
        });
        hub
    }

    /// Makes a new commit.
    pub fn push(&self, file: &str, bytes: impl Into<Vec<u8>>) {
        self.state.lock().unwrap().new_commit().insert(file.into(), bytes.into().into());
    }

    pub fn remove(&self, file: &str) {
        self.state.lock().unwrap().new_commit().remove(file);
    }

    /// Starts a branch at the head of `main`.
    pub fn branch(&self, name: &str) {
        let mut state = self.state.lock().unwrap();
        let head = state.head();
        state.branches.insert(name.into(), head);
    }

    pub fn commit(&self) -> String {
        commit_hash(self.state.lock().unwrap().head())
    }

    /// Lets `tamper` alter every response from now on, in place of any earlier one.
    pub fn tamper(&self, tamper: impl FnMut(&Request, &mut Response) + Send + 'static) {
        self.state.lock().unwrap().tamper = Some(Box::new(tamper));
    }

    /// Alters the next `count` downloads.
    pub fn tamper_with_downloads(&self, mut count: usize, tamper: impl Fn(&mut Response) + Send + 'static) {
        self.tamper(move |request, response| {
            if request.is_download() && count > 0 {
                count -= 1;
                tamper(response);
            }
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Where each download so far started.
    pub fn download_offsets(&self) -> Vec<usize> {
        self.requests().iter().filter(|request| request.is_download()).map(|request| request.offset).collect()
    }
}

impl HubState {
    fn head(&self) -> usize {
        self.history.len() - 1
    }

    fn new_commit(&mut self) -> &mut Files {
        self.history.push(self.history[self.head()].clone());
        self.history.last_mut().unwrap()
    }

    fn find_commit(&self, revision: &str) -> Option<usize> {
        let by_hash = (0..self.history.len()).find(|&commit| commit_hash(commit) == revision);
        if revision == "main" { Some(self.head()) } else { self.branches.get(revision).copied().or(by_hash) }
    }

    fn answer(&mut self, request: Request) -> Response {
        let mut response = self.plain_answer(&request);
        if let Some(tamper) = &mut self.tamper {
            tamper(&request, &mut response);
        }
        self.requests.push(request);
        response
    }

    fn plain_answer(&self, request: &Request) -> Response {
        let path = request.path.split('?').next().unwrap().replacen(REPO, "REPO", 1);
        let steps: Vec<_> = path.split('/').map(|step| percent_decode_str(step).decode_utf8_lossy()).collect();
        let steps: Vec<&str> = steps.iter().map(|step| &**step).collect();
        let (route, revision, file) = match steps[1..] {
            ["api", "models", "REPO"] => ("revision", "main", String::new()),
            ["api", "models", "REPO", route, revision] => (route, revision, String::new()),
            ["REPO", "resolve", revision, ref file @ ..] => ("resolve", revision, file.join("/")),
            _ => return Response::new(404, ""),
        };
        let Some(commit) = self.find_commit(revision) else {
            return Response::new(404, "").with("x-error-code", "RevisionNotFound");
        };
        match (route, self.history[commit].get(&file)) {
            ("revision", _) => Response::new(200, json!({ "sha": commit_hash(commit) }).to_string()),
            ("tree", _) => Response::new(200, tree(&self.history[commit]).to_string()),
            ("resolve", Some(bytes)) => file_part(bytes, request),
            _ => Response::new(404, ""),
        }
    }
}

fn commit_hash(commit: usize) -> String {
    format!("{commit:040x}")
}

fn file_part(bytes: &[u8], &Request { has_range, offset, end, .. }: &Request) -> Response {
    if !has_range {
        return Response::new(200, bytes);
    }
    let end = end.unwrap_or(bytes.len());
    let range = format!("bytes {offset}-{}/{}", end - 1, bytes.len());
    Response::new(206, &bytes[offset..end]).with("content-range", range)
}

/// The list of files. It also has a folder that is named like a model, which the client must pass over.
fn tree(files: &Files) -> serde_json::Value {
    let mut items = Vec::new();
    for (file, bytes) in files {
        let mut item = json!({ "type": "file", "path": file, "oid": git_hash(bytes), "size": bytes.len() });
        if is_lfs(file) {
            item["lfs"] = json!({ "oid": hash(file, bytes), "size": bytes.len() });
        }
        items.push(item);
    }
    items.push(json!({ "type": "directory", "path": "folder.gguf" }));
    items.into()
}

/// Answers one request.
fn serve(stream: impl Read + Write, state: &Mutex<HubState>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let request = parse_request(&head).ok_or(io::ErrorKind::UnexpectedEof)?;
    // As a proxy, the mock plays the far end of the tunnel itself.
    if head[0].starts_with("CONNECT") {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        return serve(stream.into_inner(), state);
    }

    let response = state.lock().unwrap().answer(request);
    stream.get_mut().write_all(&bytes_to_send(&response))?;
    stream.get_mut().flush()?;
    if response.stall {
        stream.fill_buf()?;
    }
    Ok(())
}

fn parse_request(head: &[String]) -> Option<Request> {
    let header = |prefix| head.iter().find_map(|line| line.strip_prefix(prefix));
    let range = header("range: bytes=").and_then(|range| range.split_once('-'));
    Some(Request {
        path: head.first()?.split(' ').nth(1)?.into(),
        has_range: range.is_some(),
        offset: range.map_or(0, |(first, _)| first.parse().unwrap()),
        end: range.and_then(|(_, last)| last.parse().ok()).map(|last: usize| last + 1),
        authorization: header("authorization: ").map(String::from),
    })
}

fn bytes_to_send(Response { status, headers, body, cut, .. }: &Response) -> Vec<u8> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    let sent_body = &body[..cut.unwrap_or(body.len())];
    [head.as_bytes(), sent_body].concat()
}

fn tls_session() -> rustls::ServerConnection {
    const PKCS8_ED25519: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let key = PrivatePkcs8KeyDer::from([PKCS8_ED25519, &KEY_SEED].concat());
    let certificate = CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(cryptography());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate], key.into()).unwrap();
    rustls::ServerConnection::new(config.into()).unwrap()
}

pub fn is_lfs(file: &str) -> bool {
    file.ends_with(".gguf") || file.ends_with(".safetensors")
}

/// The hash that names the blob of `file`.
pub fn hash(file: &str, bytes: &[u8]) -> String {
    if is_lfs(file) { hex(digest::digest(&digest::SHA256, bytes).as_ref()) } else { git_hash(bytes) }
}

fn git_hash(bytes: &[u8]) -> String {
    let object = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    hex(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &object).as_ref())
}
