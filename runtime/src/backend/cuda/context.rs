//! A card with its compiler, and the kernels that have been loaded onto it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, Once, PoisonError},
    thread,
};

use tokmill_cuda::{Buffer, Card, Compiler, FEATURES, Kernel, Source};

use super::convert;
use crate::{
    Result,
    backend::{
        default_threads,
        gpu::{
            launch::{self, Code, Launch},
            memory::{Allocator, MAX_BINDING, padded},
            profile::{Class, Dialect, Profile, Vendor},
            store::Store,
        },
    },
    error::error,
};

/// The blocks of a GEMM that one multiprocessor runs at once.
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;

pub(super) struct Context {
    pub card: Arc<Card>,
    compiler: Compiler,
    /// Tests on the emulator give it Metal's dialect too.
    pub profile: Profile,
    /// Tests lower it.
    pub max_binding: u64,
    store: Store,
    kernels: Mutex<HashMap<Code, Arc<Loaded>>>,
}

pub(super) struct Loaded {
    pub kernel: Arc<Kernel>,
    /// The names of the buffers that it takes, in order.
    pub bindings: Vec<String>,
}

impl Context {
    pub fn open(automatic: bool) -> Result<Self> {
        let (card, store) = (Card::open().map_err(convert)?, Store::open());
        let folder = store.root.as_ref().map(|root| root.join("nvrtc"));
        let compiler = Compiler::find(&card, folder.as_deref()).map_err(convert);
        let compiler = compiler.inspect_err(|error| {
            if automatic {
                mention_once(&store, &error.to_string());
            }
        })?;
        let (driver, nvrtc) = (card.driver, compiler.version);
        let name = format!(
            "{} (sm_{}, CUDA {}.{}, NVRTC {}.{})",
            card.name, card.capability, driver.0, driver.1, nvrtc.0, nvrtc.1
        );
        let profile = Profile {
            identity: format!("{name} {}", compiler.options.join(" ")),
            class: if name.starts_with("Emulated") { Class::Software } else { Class::Discrete },
            name,
            features: FEATURES,
            dialect: Some(Dialect::Cuda),
            vendor: Vendor::Nvidia,
            saturating_groups: BLOCKS_PER_MULTIPROCESSOR * card.multiprocessors,
        };
        Ok(Self { card, compiler, profile, max_binding: MAX_BINDING, store, kernels: Mutex::default() })
    }

    /// A kernel as CUDA C, and the names of its bindings.
    pub fn source(&self, code: &Code) -> Result<(Source, Vec<String>)> {
        match code {
            Code::Native(native) => {
                let mut source = Source::hand_written(native);
                if self.profile.dialect == Some(Dialect::Metal) {
                    source.text = native.metal();
                }
                Ok((source, native.kernel.bindings().iter().map(|(name, _)| name.to_string()).collect()))
            }
            Code::Wgsl(kernel) => {
                let wgsl = launch::render(kernel)?;
                let source = Source::printed(kernel.name(), &wgsl.source).map_err(convert)?;
                Ok((source, wgsl.bindings.into_iter().map(|(name, _)| name).collect()))
            }
        }
    }

    /// The kernel of each launch. Those that are new are compiled side by side.
    pub fn kernels(&self, launches: &[Launch]) -> Result<Vec<Arc<Loaded>>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let codes = || launches.iter().map(|launch| &launch.code);
        let missing: HashSet<_> = codes().filter(|code| !kernels.contains_key(code)).collect();
        let (helpers, waiting) = (default_threads().min(missing.len()), Mutex::new(missing.into_iter()));
        let work = || {
            let next = || waiting.lock().ok()?.next();
            std::iter::from_fn(next).map(|code| Ok((code.clone(), self.load(code)?.into()))).collect::<Vec<Result<_>>>()
        };
        let loaded = thread::scope(|scope| {
            // NVRTC recurses deeply. Where a thread cannot be started, the others do its share.
            let spawn = |_| thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
            let joined = helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|_| vec![Err(error!(Device, "a compiler failed"))]));
            joined.flatten().collect::<Vec<_>>()
        });
        kernels.extend(loaded.into_iter().chain(work()).collect::<Result<Vec<_>>>()?);
        Ok(codes().map(|code| kernels[code].clone()).collect())
    }

    fn load(&self, code: &Code) -> Result<Loaded> {
        let (source, bindings) = self.source(code)?;
        let key = ["machine code", &self.profile.identity, &source.text];
        let image = match self.store.get(&key) {
            Some(image) => image,
            None => self.compiler.compile(&source).map_err(convert).inspect(|image| _ = self.store.put(&key, image))?,
        };
        // SAFETY: the compiler has just made the image, or the store has checked its hash.
        let kernel = unsafe { Kernel::load(&self.card, &source, &image) }.map_err(convert)?;
        Ok(Loaded { kernel: kernel.into(), bindings })
    }
}

impl Allocator for Context {
    type Buffer = Arc<Buffer>;

    fn max_binding(&self) -> u64 {
        self.max_binding
    }

    fn free_bytes(&self) -> Option<u64> {
        self.card.free_bytes().ok().map(|bytes| bytes as u64)
    }

    fn zeros(&self, _: &str, bytes: u64) -> Result<Arc<Buffer>> {
        Buffer::new(&self.card, padded(bytes) as usize).map(Arc::new).map_err(convert)
    }

    fn constant(&self, bytes: &[u8]) -> Result<Arc<Buffer>> {
        let buffer = self.zeros("a vector", bytes.len() as u64)?;
        buffer.write(0, bytes).map(|()| buffer).map_err(convert)
    }
}

/// Once on a machine, or once in a process where the cache cannot be written.
fn mention_once(store: &Store, advice: &str) {
    static MENTIONED: Once = Once::new();
    MENTIONED.call_once(|| {
        if store.get(&["mentioned", advice]).is_none() {
            log::warn!("not using cuda: {advice}");
            store.put(&["mentioned", advice], &[]);
        }
    });
}
