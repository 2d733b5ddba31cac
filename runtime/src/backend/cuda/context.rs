//! A card with its compiler, and the kernels that have been loaded onto it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Once, PoisonError},
    thread,
};

use tokmill_cuda::{Buffer, Card, Compiler, FEATURES, Kernel, Source};
use tokmill_shaders::Variant;

use super::convert;
use crate::{
    Result,
    backend::{
        default_threads,
        gpu::{
            check::Verdicts,
            launch::{Dialect, KernelKey, Launch},
            memory::{Allocator, MAX_BINDING, padded},
            store::Store,
        },
    },
    error::error,
};

pub(super) struct Context {
    pub card: Arc<Card>,
    compiler: Compiler,
    pub name: String,
    /// All that machine code depends on, besides its source.
    pub identity: String,
    /// Tests on the emulator give it Metal's kernels too.
    pub dialect: Dialect,
    /// Tests lower it.
    pub max_binding: u64,
    pub verdicts: Verdicts,
    store: Store,
    kernels: Mutex<HashMap<KernelKey, Arc<Loaded>>>,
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
        let identity = format!("{name} {}", compiler.options.join(" "));
        let (verdicts, kernels) = Default::default();
        Ok(Self {
            card,
            compiler,
            name,
            identity,
            dialect: Dialect::Cuda,
            max_binding: MAX_BINDING,
            verdicts,
            store,
            kernels,
        })
    }

    pub fn hand_written(&self, variant: &Variant) -> Source {
        let source = Source::hand_written(variant);
        #[cfg(test)]
        if self.dialect == Dialect::Metal {
            return Source { text: variant.metal(), ..source };
        }
        source
    }

    /// The kernel of each launch. Those that are new are compiled side by side.
    pub fn kernels(&self, launches: &[&Launch]) -> Result<Vec<Arc<Loaded>>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let keys: Vec<_> = launches.iter().map(|launch| launch.key()).collect();
        let missing: HashMap<_, _> = keys.iter().zip(launches).filter(|(key, _)| !kernels.contains_key(key)).collect();
        let (helpers, waiting) = (default_threads().min(missing.len()), Mutex::new(missing.into_iter()));
        let work = || {
            let next = || waiting.lock().ok()?.next();
            std::iter::from_fn(next)
                .map(|(key, launch)| Ok((key.clone(), self.load(launch)?.into())))
                .collect::<Vec<Result<_>>>()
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
        Ok(keys.iter().map(|key| kernels[key].clone()).collect())
    }

    fn load(&self, launch: &Launch) -> Result<Loaded> {
        let (source, bindings) = match &launch.native {
            Some(native) => {
                let bindings = native.variant.kernel.bindings().iter().map(|(name, _)| name.to_string());
                (self.hand_written(&native.variant), bindings.collect())
            }
            None => {
                let wgsl = launch.wgsl(FEATURES)?;
                let source = Source::printed(launch.kernel, &wgsl.source).map_err(convert)?;
                (source, wgsl.bindings.into_iter().map(|(name, _)| name).collect())
            }
        };
        let key = ["machine code", &self.identity, &source.text];
        let image = match self.store.get(&key) {
            Some(image) => image,
            None => self.compiler.compile(&source).map_err(convert).inspect(|image| self.store.put(&key, image))?,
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
