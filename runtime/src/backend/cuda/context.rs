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
/// NVRTC recurses deeply.
const COMPILER_STACK_BYTES: usize = 16 << 20;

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
        let card = Card::open().map_err(convert)?;
        let store = Store::open();
        let folder = store.root.as_ref().map(|root| root.join("nvrtc"));
        let compiler = Compiler::find(&card, folder.as_deref()).map_err(convert);
        if automatic && let Err(error) = &compiler {
            mention_once(&store, &error.to_string());
        }
        let compiler = compiler?;
        let version = |(major, minor)| format!("{major}.{minor}");
        let versions = format!("CUDA {}, NVRTC {}", version(card.driver), version(compiler.version));
        let name = format!("{} (sm_{}, {versions})", card.name, card.capability);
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
        kernels.extend(self.load_all(missing)?);
        Ok(codes().map(|code| kernels[code].clone()).collect())
    }

    fn load_all(&self, codes: HashSet<&Code>) -> Result<Vec<(Code, Arc<Loaded>)>> {
        let threads = default_threads().min(codes.len());
        let waiting = Mutex::new(codes.into_iter());
        let take_next = || waiting.lock().ok()?.next();
        let work = || -> Result<Vec<_>> {
            std::iter::from_fn(take_next).map(|code| Ok((code.clone(), self.load(code)?.into()))).collect()
        };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..threads).filter_map(spawn).collect();
            let failed = |_| Err(error!(Device, "a compiler failed"));
            let shares: Vec<_> = helpers.into_iter().map(|helper| helper.join().unwrap_or_else(failed)).collect();
            let mut loaded = Vec::new();
            for share in shares {
                loaded.extend(share?);
            }
            // This thread has work left only if no other could be started.
            loaded.extend(work()?);
            Ok(loaded)
        })
    }

    fn load(&self, code: &Code) -> Result<Loaded> {
        let (source, bindings) = self.source(code)?;
        let key = ["machine code", &self.profile.identity, &source.text];
        let image = match self.store.get(&key) {
            Some(image) => image,
            None => {
                let image = self.compiler.compile(&source).map_err(convert)?;
                self.store.put(&key, &image);
                image
            }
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
        buffer.write(0, bytes).map_err(convert)?;
        Ok(buffer)
    }
}

/// Logs `advice` once on a machine, or once in a process where the cache cannot be written.
fn mention_once(store: &Store, advice: &str) {
    static MENTIONED: Once = Once::new();
    MENTIONED.call_once(|| {
        if store.get(&["mentioned", advice]).is_none() {
            log::warn!("not using cuda: {advice}");
            store.put(&["mentioned", advice], &[]);
        }
    });
}
