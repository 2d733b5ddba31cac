//! `run --batch`: answers the lines of a file together, and prints the replies in the order of the lines.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::{Map, Value, json};
use tokmill::{Batch, ErrorKind, GenerateOptions, ModelBuilder, ReplyId, Update};

use super::{
    Loaded, Run,
    line::{Label, LineReader},
    record::Record,
};
use crate::{
    batching::{self, DEFAULT_PARALLEL_ON_GPU},
    input,
    report::{self, say},
};

pub async fn run(file: &Path, args: &Run, builder: ModelBuilder, defaults: GenerateOptions) -> Result<()> {
    ensure!(args.cache.to_save().is_none(), "--batch cannot save a prompt cache; add --prompt-cache-ro to read one");
    let text = input::text(Some(file))?;
    input::stdin::warn_if_unread("--batch names a file; `--batch -` reads standard input");
    let lines: Vec<_> = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).collect();
    let total = lines.len();
    if total == 0 {
        say("warning: the batch has no prompts");
        return Ok(());
    }

    let slots_or = |default| usize::from(args.parallel.unwrap_or(default)).min(total);
    let loaded = Loaded::new(builder.room_for_replies(slots_or(DEFAULT_PARALLEL_ON_GPU))).await?;
    let model = &loaded.model;
    let slots = slots_or(batching::default_parallel(model.backend()));
    let batch = batching::open(model, slots, args.cache.to_restore()).await?;

    let mut work = Work {
        loaded: &loaded,
        reader: LineReader::new(model, args, defaults),
        batch,
        running: HashMap::new(),
        output: Output::new(total),
    };
    for (number, line) in lines {
        // A line is prepared only once it has a slot, so few prompts are held as tokens and images at a time.
        while work.running.len() == slots {
            work.step().await?;
        }
        work.start(number, line)?;
    }
    while !work.running.is_empty() {
        work.step().await?;
    }
    let failures = work.output.failures;
    ensure!(failures == 0, "{failures} of {total} lines failed");
    Ok(())
}

struct Work<'a> {
    loaded: &'a Loaded,
    reader: LineReader<'a>,
    batch: Batch,
    running: HashMap<ReplyId, (Label, Record)>,
    output: Output,
}

impl Work<'_> {
    fn start(&mut self, number: usize, line: &str) -> Result<()> {
        self.output.expect(number);
        let (label, prepared) = self.reader.read(number, line);
        match prepared {
            Ok(reply) => {
                self.running.insert(self.batch.add(reply)?, (label, Record::start()));
                Ok(())
            }
            Err(error) => self.output.deliver(label, Err(error)),
        }
    }

    async fn step(&mut self) -> Result<()> {
        let outcome = self.batch.step().await;
        for update in self.batch.take_updates() {
            self.take_update(update)?;
        }
        match outcome {
            // A lack of memory ends only the replies that met it. After any other fault, every later line would fail.
            Err(error) if error.kind() != ErrorKind::OutOfMemory => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn take_update(&mut self, Update { id, events, usage, finish, error, .. }: Update) -> Result<()> {
        if let Some((_, record)) = self.running.get_mut(&id) {
            record.add(events, usage);
        }
        if finish.is_some()
            && let Some((label, record)) = self.running.remove(&id)
        {
            let outcome = match error {
                Some(error) => Err(error.into()),
                None => Ok(record.into_json(finish, self.loaded)),
            };
            self.output.deliver(label, outcome)?;
        }
        Ok(())
    }
}

/// Prints each result as soon as those of all earlier lines have been printed.
struct Output {
    /// The numbers of the lines that have started and have not been printed, in order.
    expected: VecDeque<usize>,
    finished: HashMap<usize, Map<String, Value>>,
    failures: usize,
    progress: ProgressBar,
}

impl Output {
    fn new(total: usize) -> Self {
        // On a terminal, the results themselves show the progress.
        let progress = if io::stdout().is_terminal() { ProgressBar::hidden() } else { ProgressBar::new(total as u64) };
        let progress = progress.with_finish(ProgressFinish::AndClear);
        progress.tick();
        Self { expected: VecDeque::new(), finished: HashMap::new(), failures: 0, progress }
    }

    fn expect(&mut self, number: usize) {
        self.expected.push_back(number);
    }

    fn deliver(&mut self, label: Label, outcome: Result<Value>) -> Result<()> {
        let mut reply = outcome.unwrap_or_else(|error| {
            self.failures += 1;
            self.progress.suspend(|| say(format_args!("error: line {}: {error}", label.number)));
            json!({ "error": error.to_string() })
        });
        let mut result = label.ids;
        result.insert("line".into(), label.number.into());
        result.extend(reply.as_object_mut().map(std::mem::take).unwrap_or_default());
        self.finished.insert(label.number, result);
        self.progress.inc(1);

        while let Some(result) = self.expected.front().and_then(|number| self.finished.remove(number)) {
            self.expected.pop_front();
            report::json(&result)?;
        }
        Ok(())
    }
}
