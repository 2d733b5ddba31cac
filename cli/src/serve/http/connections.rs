//! Accepts connections, keeps their number within the limit on open files, and drains them.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Once},
    time::Duration,
};

use futures_util::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::IntGauge;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{self, AbortHandle, JoinError, JoinSet},
    time::sleep,
};
use tokio_io_timeout::TimeoutWriter;

use super::{
    activity::{Activity, WatchedSocket},
    exchange::Exchanges,
};

/// Bounds a request's headers, and what a connection holds of a body that nobody reads yet.
const BUFFER_BYTES: usize = 64 << 10;
/// A client has at least this long to send its request, however many others want its connection.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
/// How often to look again for a connection that may be closed.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Connections {
    exchanges: Arc<Exchanges>,
    most: usize,
    tasks: JoinSet<()>,
    /// The connections of those tasks that have not been aborted.
    open: HashMap<task::Id, Connection>,
    is_draining: watch::Sender<bool>,
    gauge: IntGauge,
}

struct Connection {
    task: AbortHandle,
    activity: Arc<Activity>,
}

impl Connections {
    pub fn new(exchanges: Exchanges, most: usize, gauge: IntGauge) -> Self {
        Self {
            exchanges: Arc::new(exchanges),
            most: most.min(files_for_connections()),
            tasks: JoinSet::new(),
            open: HashMap::new(),
            is_draining: watch::Sender::new(false),
            gauge,
        }
    }

    /// It never returns. Dropping it closes the port.
    pub async fn accept_from(&mut self, listener: TcpListener) {
        loop {
            if self.open.len() > self.most {
                self.make_room();
            }
            let has_room = self.tasks.len() <= self.most;
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                accepted = listener.accept(), if has_room => match accepted {
                    Ok((socket, client)) => self.add(socket, client),
                    Err(error) if is_about_one_client(&error) => {}
                    // The process or the system has run out of files or of buffers.
                    Err(_) => {
                        self.make_room();
                        sleep(RECHECK_INTERVAL).await;
                    }
                },
                () = sleep(RECHECK_INTERVAL), if !has_room => {}
            }
            self.gauge.set(self.tasks.len() as i64);
        }
    }

    /// Lets every connection finish its request, unless it waits for its client for longer than `patience`.
    pub async fn drain(&mut self, patience: Duration) {
        self.is_draining.send_replace(true);
        let mut check = Box::pin(sleep(patience));
        while !self.tasks.is_empty() {
            tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
                () = &mut check => {
                    while self.close_one_that_waited(patience) {}
                    check.set(sleep(RECHECK_INTERVAL));
                }
            }
        }
    }

    fn add(&mut self, socket: TcpStream, client: SocketAddr) {
        // A token should not wait for the next to fill a packet.
        _ = socket.set_nodelay(true);
        let activity = Activity::new();
        let socket = WatchedSocket { socket, activity: activity.clone() };
        let task = self.tasks.spawn(serve(socket, client, self.exchanges.clone(), self.is_draining.subscribe()));
        self.open.insert(task.id(), Connection { task, activity });
    }

    fn forget(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|failure| failure.id(), |(id, ())| id));
    }

    fn make_room(&mut self) {
        static WARNING: Once = Once::new();
        let count = self.open.len().min(self.most);
        WARNING.call_once(|| {
            tracing::warn!(
                "{count} connections are open, so idle ones are closed early; see --max-connections and the limit on files"
            );
        });
        self.close_one_that_waited(LEAST_PATIENCE);
    }

    /// Closes the first to give up of the connections that have waited for their clients for `patience`, if any has.
    fn close_one_that_waited(&mut self, patience: Duration) -> bool {
        let waits = self.open.iter().filter_map(|(&id, connection)| Some((id, connection.activity.wait()?)));
        let first = waits.filter(|(_, wait)| wait.since.elapsed() >= patience).min_by_key(|&(_, wait)| wait);
        let Some(connection) = first.and_then(|(id, _)| self.open.remove(&id)) else { return false };
        connection.task.abort();
        true
    }
}

fn is_about_one_client(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::{ConnectionAborted, ConnectionRefused, ConnectionReset};

    matches!(error.kind(), ConnectionAborted | ConnectionRefused | ConnectionReset)
}

/// Raises the limit on open files as far as the system lets it, and leaves a quarter of it to the models.
fn files_for_connections() -> usize {
    let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    usize::try_from(files - files / 4).unwrap_or(usize::MAX)
}

/// Answers the requests of one connection until it closes. How it closed is of no interest.
async fn serve(
    socket: WatchedSocket,
    client: SocketAddr,
    exchanges: Arc<Exchanges>,
    mut is_draining: watch::Receiver<bool>,
) {
    let activity = socket.activity.clone();
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(exchanges.client_timeout));
    let service = service_fn(|request| exchanges.answer(request, client, &activity).map(Ok::<_, Infallible>));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        // This time runs from the end of the last response, so it closes idle connections too.
        .header_read_timeout(exchanges.client_timeout)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(Box::pin(socket)), service);
    tokio::select! {
        // A request that has already arrived is read before the drain is seen.
        biased;
        _ = &mut connection => return,
        _ = is_draining.changed() => {}
    }
    Pin::new(&mut connection).graceful_shutdown();
    _ = connection.await;
}
