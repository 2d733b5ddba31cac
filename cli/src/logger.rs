//! Writes the events of `tracing`, and the runtime's warnings from `log`, to standard error.

use std::{
    fmt,
    io::{self, Write},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

/// The lines that may wait for a slow reader of standard error. Further ones are dropped.
const WAITING_LINES: usize = 4096;
/// How long the end of the program waits for them.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const FLUSH_INTERVAL: Duration = Duration::from_millis(2);

/// The way to the thread that writes the lines, once there is one.
static BACKGROUND: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN_LINES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);

pub fn start() {
    let shown = Targets::new()
        .with_target("tokmill", Level::WARN)
        .with_target("tokmill::serve", Level::INFO)
        // What Metal's compiler says of a kernel is only in wgpu's log.
        .with_target("wgpu_core", Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().event_format(Line).with_writer(|| Output);
    if tracing_subscriber::registry().with(shown).with(lines).try_init().is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// A warning or an error starts with that word, and any other line with the time.
struct Line;

impl<S, F> FormatEvent<S, F> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<S, F>, mut writer: Writer, event: &Event) -> fmt::Result {
        let is_own = event.metadata().target().starts_with("tokmill");
        match *event.metadata().level() {
            Level::ERROR if is_own => writer.write_str("error:")?,
            // A library's error may be one that tokmill gets around.
            Level::ERROR | Level::WARN => writer.write_str("warning:")?,
            _ => SystemTime.format_time(&mut writer)?,
        }
        writer.write_char(' ')?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}

/// Takes a whole line at a time. A closed standard error is no failure.
struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match BACKGROUND.get() {
            Some(background) => hand_over(line, background),
            None => _ = io::stderr().write_all(line),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn hand_over(line: &[u8], background: &SyncSender<Vec<u8>>) {
    UNWRITTEN_LINES.fetch_add(1, Ordering::Relaxed);
    if background.try_send(line.to_vec()).is_err() {
        UNWRITTEN_LINES.fetch_sub(1, Ordering::Relaxed);
        DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
    }
}

/// Waits a moment for the lines that are still unwritten when it is dropped.
pub struct Flush;

/// From now on a thread of its own writes the log, so that a pipe that nobody reads cannot stop a server.
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub fn move_to_background() -> io::Result<Flush> {
    let (sender, lines) = mpsc::sync_channel(WAITING_LINES);
    thread::Builder::new().name("log".into()).spawn(move || write_lines(lines))?;
    _ = BACKGROUND.set(sender);
    Ok(Flush)
}

fn write_lines(lines: Receiver<Vec<u8>>) {
    for line in lines {
        _ = io::stderr().write_all(&line);
        let dropped = DROPPED_LINES.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            _ = writeln!(io::stderr(), "warning: {dropped} lines of the log were dropped, since it was not being read");
        }
        UNWRITTEN_LINES.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        let began = Instant::now();
        while UNWRITTEN_LINES.load(Ordering::Relaxed) > 0 && began.elapsed() < FLUSH_TIMEOUT {
            thread::sleep(FLUSH_INTERVAL);
        }
    }
}
