//! Every item of release 0.1.0, with its signature and its traits. A change that breaks one does not compile.
//!
//! Nothing here runs. Add to it with each release, and never edit what it already has.
#![allow(dead_code, reason = "the compiler is the test")]

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    num::NonZero,
    panic::{RefUnwindSafe, UnwindSafe},
    path::Path,
};

use tokmill::{
    Backend, Cancel, Chat, DeviceInfo, Draft, Error, ErrorKind, Event, Finish, GenerateOptions, KvCache, Logprob,
    MemoryEstimate, Message, Model, ModelBuilder, Optimization, Progress, Quantization, Reply, Result, Session, Stage,
    Tool, ToolCall, ToolChoice, Usage, Wait, devices,
};

/// `implements!(A, B: Traits)` requires those traits of each type.
macro_rules! implements {
    ($($type:ty),+: $($traits:tt)+) => {
        const _: fn() = || {
            fn check<T: $($traits)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// The traits of a type that only holds data.
trait Plain: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static {}
impl<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static> Plain for T {}

implements!(Backend, Draft, KvCache, Usage: Plain + Copy + Eq + Default);
implements!(ErrorKind, Finish, MemoryEstimate, Optimization, Quantization, Stage: Plain + Copy + Eq);
implements!(Message, ToolCall, ToolChoice: Plain + Eq);
implements!(Event, Logprob, Tool: Plain + PartialEq);
implements!(Cancel, GenerateOptions, ToolChoice: Plain + Default);
implements!(Progress: Plain + Copy);
implements!(DeviceInfo: Plain);
implements!(Error: Plain + std::error::Error);
implements!(Backend: Display);
implements!(ErrorKind: Hash);
implements!(Model, ModelBuilder: Clone + Debug + Send + Sync + Unpin + 'static);
implements!(Chat, Session, Reply<'static>: Debug + Send + Unpin + 'static);

/// Requires a future that can move between threads, and gives its output.
fn sent<T>(future: impl Future<Output = T> + Send) -> T {
    future.wait()
}

fn builder(name: impl AsRef<Path>, head: impl AsRef<Path>, report: impl Fn(Progress) + Send + Sync + 'static) {
    let builder: ModelBuilder = Model::builder(name).draft_model(head).on_progress(report);
    let _: fn(ModelBuilder, Backend) -> ModelBuilder = ModelBuilder::backend;
    let _: fn(ModelBuilder, NonZero<usize>) -> ModelBuilder = ModelBuilder::threads;
    let _: [fn(ModelBuilder, usize) -> ModelBuilder; 2] = [ModelBuilder::context, ModelBuilder::draft_tokens];
    let _: fn(ModelBuilder, Quantization) -> ModelBuilder = ModelBuilder::quantize;
    let _: fn(ModelBuilder, KvCache) -> ModelBuilder = ModelBuilder::kv_cache;
    let _: fn(ModelBuilder, Draft) -> ModelBuilder = ModelBuilder::draft;
    let _: fn(ModelBuilder, Optimization) -> ModelBuilder = ModelBuilder::disable;
    let _: fn(ModelBuilder, &Cancel) -> ModelBuilder = ModelBuilder::cancel_on;
    #[cfg(feature = "wgpu")]
    let _: fn(ModelBuilder, wgpu::Device, wgpu::Queue) -> ModelBuilder = ModelBuilder::wgpu_device;
    let _: Result<MemoryEstimate> = sent(builder.estimate());
    let loading: Box<dyn Future<Output = Result<Model, Error>> + Send + 'static> = Box::new(builder.load());
    drop(loading);
}

fn model(model: &Model) {
    let _: Result<Chat> = sent(model.chat());
    let _: Result<Session> = sent(model.session());
    let _: fn(&Model) -> Backend = Model::backend;
    let _: fn(&Model) -> &str = Model::device;
    let _: fn(&Model) -> usize = Model::context;
    let _: fn(&Model) -> bool = Model::has_chat_template;
    let _: Vec<DeviceInfo> = sent(devices());
    let _: fn() -> Cancel = Cancel::new;
    let _: fn(&Cancel) = Cancel::cancel;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&MemoryEstimate) -> u64 = MemoryEstimate::total;
}

fn chat(chat: Chat, text: impl Into<String> + Copy, messages: impl IntoIterator<Item = Message>) {
    let mut chat: Chat = chat.with_system(text);
    let _: Result<Reply> = chat.send(text, &GenerateOptions::new());
    let _: Result<Reply> = chat.send_messages(messages, &GenerateOptions::new());
    let _: fn(&Chat) -> &[Message] = Chat::messages;
    let _: fn(&mut Chat) = Chat::clear;
    let _: for<'a> fn(&'a mut Session, &str, &GenerateOptions) -> Result<Reply<'a>> = Session::complete;
    let _: for<'a> fn(&'a mut Session, &[Message], &GenerateOptions) -> Result<Reply<'a>> = Session::respond;
}

fn reply(reply: &mut Reply<'_>) {
    let _: Result<Option<String>> = sent(reply.next());
    let _: Result<Option<Event>> = sent(reply.next_event());
    let _: Result<String> = sent(reply.text());
    let _: &Message = reply.message();
    let _: &[Logprob] = reply.logprobs();
    let _: Option<Finish> = reply.finish();
    let _: Usage = reply.usage();
}

fn options(text: impl Into<String> + Copy, schema: impl ToString) {
    type Setter<T> = fn(GenerateOptions, T) -> GenerateOptions;
    let _: GenerateOptions = GenerateOptions::new().stop(text).regex(text).json_schema(schema);
    let _: [Setter<f32>; 2] = [GenerateOptions::temperature, GenerateOptions::repetition_penalty];
    let _: [Setter<f32>; 2] = [GenerateOptions::top_p, GenerateOptions::min_p];
    let _: Setter<u32> = GenerateOptions::top_k;
    let _: Setter<u64> = GenerateOptions::seed;
    let _: [Setter<usize>; 2] = [GenerateOptions::max_tokens, GenerateOptions::logprobs];
    let _: [Setter<bool>; 2] = [GenerateOptions::parallel_tool_calls, GenerateOptions::thinking];
    let _: Setter<&Cancel> = GenerateOptions::cancel_on;
    let _: Setter<Tool> = GenerateOptions::tool;
    let _: Setter<ToolChoice> = GenerateOptions::tool_choice;
}

fn messages(text: impl Into<String> + Copy, json: impl ToString + Copy, calls: impl IntoIterator<Item = ToolCall>) {
    let _: [Message; 3] = [Message::system(text), Message::user(text), Message::tool(text, text)];
    let _: Message = Message::assistant(text).with_reasoning(text).with_tool_calls(calls);
    let _: [fn(&Message) -> &str; 3] = [Message::role, Message::content, Message::reasoning];
    let _: fn(&Message) -> &[ToolCall] = Message::tool_calls;
    let _: fn(&Message) -> Option<&str> = Message::tool_call_id;
    let _: ToolCall = ToolCall::new(text, text, json);
    let _: Result<Tool> = Tool::new(text, text, json);
    let _: fn(Tool, bool) -> Tool = Tool::strict;
}

fn fields(call: ToolCall, logprob: Logprob, usage: Usage, memory: MemoryEstimate, at: Progress, info: DeviceInfo) {
    let _: [String; 3] = [call.id, call.name, call.arguments];
    let _: (u32, Vec<u8>, f32, Vec<Logprob>) = (logprob.token, logprob.bytes, logprob.logprob, logprob.top);
    let _: [usize; 5] = [usage.prompt, usage.cached, usage.generated, usage.drafted, usage.accepted];
    let _: (u64, u64, usize) = (memory.weights, memory.session, memory.context);
    let _: (Stage, u64, u64) = (at.stage, at.done, at.total);
    let _: (Backend, Result<String>) = (info.backend, info.device);
}

fn variants() {
    use ErrorKind::*;
    let _ = [NotFound, Io, Download, InvalidModel, Unsupported, InvalidInput, Template];
    let _ = [Unavailable, Device, OutOfMemory, Cancelled];
    let _ = [Backend::Auto, Backend::Cuda, Backend::Metal, Backend::Wgpu, Backend::Cpu];
    let _ = [Draft::None, Draft::Mtp, Draft::Ngram];
    let _ = [Finish::Stop, Finish::Length, Finish::Cancelled, Finish::Failed, Finish::ToolCalls];
    let _ = [KvCache::F16, KvCache::Q8_0, KvCache::Q4_0];
    let _ = [Optimization::Merge, Optimization::SwiGlu, Optimization::F16];
    let _ = [Quantization::Q8_0, Quantization::Q4_0];
    let _ = [Stage::Download, Stage::Upload, Stage::Compile];
    let _ = [ToolChoice::Auto, ToolChoice::None, ToolChoice::Required, ToolChoice::Named(String::new())];
    let _: [fn(String) -> Event; 2] = [Event::Text, Event::Reasoning];
    let _: fn(ToolCall) -> Event = Event::ToolCall;
    let _: fn(Logprob) -> Event = Event::Logprob;
}
