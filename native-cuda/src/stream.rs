//! Kernels, and the means to run them in order: one by one, or as a graph.

use std::{
    ffi::{CString, c_void},
    ops::Range,
    ptr,
    sync::Arc,
};

use cudarc::driver::sys;

use crate::{
    Buffer, Card, Error, Pinned, Result, Source,
    card::{Handle, call},
};

/// Declares a struct that owns one of the driver's objects.
macro_rules! owned {
    ($(#[$doc:meta])* $visibility:vis $name:ident($kind:ident), $destroy:ident) => {
        $(#[$doc])*
        $visibility struct $name {
            card: Arc<Card>,
            handle: Handle<sys::$kind>,
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: it is ours, and the driver keeps what work in flight still needs of it.
                let _ = unsafe { call!(self.card, $destroy(self.handle.0)) };
            }
        }
    };
}

owned!(Module(CUmod_st), cuModuleUnload);
owned!(Outline(CUgraph_st), cuGraphDestroy);
owned! {
    /// A queue of work, which waits for no other.
    pub Stream(CUstream_st), cuStreamDestroy_v2
}
owned! {
    /// A point in a stream that the host can wait for.
    pub Event(CUevent_st), cuEventDestroy_v2
}
owned!(Executable(CUgraphExec_st), cuGraphExecDestroy);

/// Launches that the card replays with no help from the host. It keeps their kernels and buffers alive.
pub struct Graph {
    executable: Executable,
    _calls: Vec<Call>,
}

/// A compiled kernel on a card.
pub struct Kernel {
    function: Handle<sys::CUfunc_st>,
    threads: u32,
    _module: Module,
}

impl Kernel {
    /// Loads what [`crate::Compiler::compile`] made of `source`.
    ///
    /// # Safety
    ///
    /// `image` is whole, since the driver finds its length inside it.
    pub unsafe fn load(card: &Arc<Card>, source: &Source, image: &[u8]) -> Result<Self> {
        let entry = CString::new(&*source.entry).map_err(|cause| Error::Kernel(cause.to_string()))?;
        // SAFETY: the caller's promise.
        unsafe {
            let handle = Handle(call!(card, cuModuleLoadData -> _(image.as_ptr().cast()))?);
            let module = Module { card: card.clone(), handle };
            let function = Handle(call!(card, cuModuleGetFunction -> _(module.handle.0, entry.as_ptr()))?);
            Ok(Self { function, threads: source.threads, _module: module })
        }
    }
}

/// A kernel with its parameters. It keeps them alive.
#[derive(Clone)]
pub struct Call {
    kernel: Arc<Kernel>,
    arguments: Option<Arc<[u32]>>,
    addresses: Vec<u64>,
    _buffers: Vec<Arc<Buffer>>,
}

impl Call {
    /// The kernel gets the struct `arguments` by value, and then a pointer into each buffer, or null.
    ///
    /// # Safety
    ///
    /// Those are the kernel's parameters. The driver reads as many bytes of them as the kernel declares.
    pub unsafe fn new(
        kernel: Arc<Kernel>,
        arguments: Option<Arc<[u32]>>,
        buffers: Vec<Option<(Arc<Buffer>, usize)>>,
    ) -> Result<Self> {
        let address = |bound: &Option<(Arc<Buffer>, usize)>| {
            bound.as_ref().map_or(Ok(0), |(buffer, offset)| buffer.address(*offset..*offset))
        };
        let addresses = buffers.iter().map(address).collect::<Result<_>>()?;
        Ok(Self {
            kernel,
            arguments,
            addresses,
            _buffers: buffers.into_iter().flatten().map(|bound| bound.0).collect(),
        })
    }

    fn parameters(&self) -> Vec<*mut c_void> {
        let arguments = self.arguments.iter().map(|words| words.as_ptr().cast_mut().cast());
        arguments.chain(self.addresses.iter().map(|address| ptr::from_ref(address).cast_mut().cast())).collect()
    }
}

impl Graph {
    /// Each call, with its count of groups, follows the one before.
    ///
    /// It is built and not captured, since a capture would make some calls on other threads fail.
    pub fn new<'a>(card: &Arc<Card>, calls: impl Iterator<Item = (&'a Call, u32)>) -> Result<Self> {
        // SAFETY: the driver writes the handle.
        let handle = Handle(unsafe { call!(card, cuGraphCreate -> _(0)) }?);
        let outline = Outline { card: card.clone(), handle };
        let mut last_node = None;
        let mut owned_calls = Vec::new();
        for (call, groups) in calls {
            last_node = Some(outline.add(call, groups, last_node)?);
            owned_calls.push(call.clone());
        }
        // SAFETY: the outline is alive, and the driver writes the handle.
        let handle = Handle(unsafe { call!(card, cuGraphInstantiateWithFlags -> _(outline.handle.0, 0)) }?);
        Ok(Self { executable: Executable { card: card.clone(), handle }, _calls: owned_calls })
    }
}

impl Outline {
    /// Adds a launch that waits for the node `after`, and gives its own node.
    fn add(&self, call: &Call, groups: u32, after: Option<sys::CUgraphNode>) -> Result<sys::CUgraphNode> {
        let mut parameters = call.parameters();
        let node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: call.kernel.function.0,
            gridDimX: groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: call.kernel.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: parameters.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let dependencies = after.as_ref().map_or(ptr::null(), ptr::from_ref);
        let count = usize::from(after.is_some());
        // SAFETY: the driver copies the parameters, which `Call::new` vouches for.
        unsafe { call!(self.card, cuGraphAddKernelNode_v2 -> _(self.handle.0, dependencies, count, &node)) }
    }
}

impl Event {
    /// It records no time.
    pub fn new(card: &Arc<Card>) -> Result<Self> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the driver writes the handle.
        Ok(Self { card: card.clone(), handle: Handle(unsafe { call!(card, cuEventCreate -> _(flags)) }?) })
    }

    /// Blocks until the stream has passed the point at which the event was last recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.card, cuEventSynchronize(self.handle.0)) }
    }
}

impl Stream {
    /// A stream with no work in it.
    pub fn new(card: &Arc<Card>) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes the handle.
        Ok(Self { card: card.clone(), handle: Handle(unsafe { call!(card, cuStreamCreate -> _(flags)) }?) })
    }

    /// Starts a call with so many groups.
    pub fn launch(&self, call: &Call, groups: u32) -> Result<()> {
        let Kernel { function, threads, .. } = &*call.kernel;
        let stream = self.handle.0;
        let mut parameters = call.parameters();
        let parameters = parameters.as_mut_ptr();
        let extra = ptr::null_mut();
        // SAFETY: the driver copies the parameters, which `Call::new` vouches for.
        unsafe {
            call!(self.card, cuLaunchKernel(function.0, groups, 1, 1, *threads, 1, 1, 0, stream, parameters, extra))
        }
    }

    /// Starts a graph.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both are alive, and the graph owns all that its launches use.
        unsafe { call!(self.card, cuGraphLaunch(graph.executable.handle.0, self.handle.0)) }
    }

    /// Starts a copy of `bytes` of `from` to `offset` in `to`.
    ///
    /// # Safety
    ///
    /// `from` is neither read, written nor dropped until the stream has passed this point.
    pub unsafe fn upload(&self, from: &Pinned, bytes: Range<usize>, to: &Buffer, offset: usize) -> Result<()> {
        let count = bytes.len();
        let to = to.address(offset..offset + count)?;
        let from = from.address(bytes)?;
        // SAFETY: both ranges are in bounds, and the rest is the caller's promise.
        unsafe { call!(self.card, cuMemcpyHtoDAsync_v2(to, from, count, self.handle.0)) }
    }

    /// Starts a copy of `bytes` of `from` to `offset` in `to`.
    ///
    /// # Safety
    ///
    /// `to` is neither read, written nor dropped until the stream has passed this point.
    pub unsafe fn download(&self, from: &Buffer, bytes: Range<usize>, to: &Pinned, offset: usize) -> Result<()> {
        let count = bytes.len();
        let to = to.address(offset..offset + count)?;
        let from = from.address(bytes)?;
        // SAFETY: both ranges are in bounds, and the rest is the caller's promise.
        unsafe { call!(self.card, cuMemcpyDtoHAsync_v2(to, from, count, self.handle.0)) }
    }

    /// Waits for the stream's work, and gives the bytes of some ranges of a buffer, one after another.
    pub fn read(&self, from: &Buffer, ranges: &[Range<usize>]) -> Result<Vec<u8>> {
        let mut host = Pinned::new(&self.card, ranges.iter().map(Range::len).sum())?;
        let mut offset = 0;
        let started = ranges.iter().try_for_each(|range| {
            // SAFETY: `host` is left alone until the wait below, which comes after an error too.
            unsafe { self.download(from, range.clone(), &host, offset) }?;
            offset += range.len();
            Ok(())
        });
        self.wait()?;
        started?;
        Ok(host.bytes().to_vec())
    }

    /// Starts a copy of `bytes` of `from` to `offset` in `to`. The two ranges must not overlap.
    pub fn copy(&self, from: &Buffer, bytes: Range<usize>, to: &Buffer, offset: usize) -> Result<()> {
        let count = bytes.len();
        let to = to.address(offset..offset + count)?;
        let from = from.address(bytes)?;
        // SAFETY: both ranges are in bounds, and freeing either waits for the copy.
        unsafe { call!(self.card, cuMemcpyDtoDAsync_v2(to, from, count, self.handle.0)) }
    }

    /// Moves `event` to the present end of the stream.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { call!(self.card, cuEventRecord(event.handle.0, self.handle.0)) }
    }

    /// Blocks until all its work is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(self.card, cuStreamSynchronize(self.handle.0)) }
    }
}
