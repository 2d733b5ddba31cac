//! A tower on its device, which takes an image from its pixels to its rows.

use std::{
    iter, mem,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use crate::{
    Backend, Error, ErrorKind, Image, Result, Wait,
    backend::NamedRows,
    engine::{Encoder, Encoding, Options, Report},
    error::error,
    families::towers::{DEEPSTACK, FEATURES, PATCHES, POSITIONS, PositionTable, Tower, TowerBlueprint, TowerGraphs},
    image::{LayoutPiece, Pixels, Size, Vision, processor::Place},
    plan::{Graph, Position},
    wait::{BoxFuture, unblock},
};

/// The places of the graphs in the encoder.
const TRANSFORMER: usize = 0;
const PROJECTOR: usize = 1;
/// An image's spans are encoded one by one, and the prompts of a batch take turns.
const MAX_CUT_IMAGES: usize = 4;

pub(super) struct LoadedTower {
    encoder: Encoder,
    spare: Option<Arc<Spare>>,
    front: Arc<Front>,
    identity: u128,
}

/// The same tower on the CPU, which is loaded when an image first does not fit the GPU. Until then it holds its files.
type Spare = LazyLock<Result<Encoder>, Box<dyn FnOnce() -> Result<Encoder> + Send>>;

/// The identity of an image, and its views.
type CutImage = ([u8; 32], Arc<[Pixels]>);

/// The work that the host does before the device can start.
struct Front {
    tower: Tower,
    positions: PositionTable,
    /// The views of images whose last span has not been asked for yet, from the oldest.
    cut: Mutex<Vec<CutImage>>,
}

/// A tower comes after its model's load, so it has to ask for its memory.
async fn load_if_allowed(graphs: Vec<Graph>, options: &Options, report: &Report<'_>) -> Result<Encoder> {
    #[cfg(not(target_family = "wasm"))]
    if let Some(allowance) = &options.allowance {
        let bytes = Encoder::estimate(graphs.clone(), options)?.weights;
        if !allowance.claim(bytes, true) {
            return Err(error!(OutOfMemory, "the memory budget has no room for the vision tower's {bytes} bytes"));
        }
        return Encoder::load(graphs, options, report).await.inspect_err(|_| allowance.release(bytes));
    }
    Encoder::load(graphs, options, report).await
}

impl LoadedTower {
    pub async fn load(blueprint: &mut TowerBlueprint, options: &Options, report: &Report<'_>) -> Result<Self> {
        let TowerGraphs { transformer, projector, positions } = blueprint.build(options.quantization).await?;
        let encoder = load_if_allowed(vec![transformer, projector], options, report).await?;
        let mut spare = None;
        // A browser cannot wait for the load, and its CPU has less memory than its GPU.
        let may_move = cfg!(not(target_family = "wasm")) && options.backend == Backend::Auto;
        if may_move && encoder.capabilities().backend != Backend::Cpu {
            spare = Some(Arc::new(spare_on_cpu(blueprint.build(options.quantization).await?, options)));
        }
        let front = Front { tower: blueprint.tower.clone(), positions, cut: Mutex::default() };
        Ok(Self { encoder, spare, front: Arc::new(front), identity: blueprint.identity().await? })
    }

    async fn rows_of(&self, image: &Image, span: usize) -> Result<Vec<f32>> {
        let lacks_memory = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        let mut rows = self.rows_on(&self.encoder, image, span).await;
        if let (Err(cause), Some(spare)) = (&rows, &self.spare)
            && lacks_memory(cause)
        {
            log::warn!("the CPU encodes an image for which the GPU has no room: {cause}");
            let loading = spare.clone();
            unblock(async move { LazyLock::force(&*loading).as_ref().map(drop).map_err(Clone::clone) }).await?;
            rows = self.rows_on(LazyLock::force(&**spare).as_ref().map_err(Clone::clone)?, image, span).await;
        }
        let advice = "the image needs too much memory, so set max_image_tokens (--max-image-tokens)";
        rows.map_err(|cause| if lacks_memory(&cause) { cause.within(advice) } else { cause })
    }

    async fn rows_on(&self, encoder: &Encoder, image: &Image, span: usize) -> Result<Vec<f32>> {
        let front = self.front.clone();
        let image = image.clone();
        let patches = unblock(async move { front.patches(&image, span) }).await?;
        let length = patches.length / self.front.tower.processor.merge.pow(2);

        let deepstack = &DEEPSTACK[..self.deepstack_layers()];
        let names = [&[FEATURES], deepstack].concat();
        // The patches of a token are neighbours, so the same floats are also a longer row for each token.
        let inputs = run(encoder, TRANSFORMER, patches, &names).await?;
        let mut outputs = run(encoder, PROJECTOR, Encoding { length, inputs, ..Encoding::default() }, &names).await?;

        // Each part is freed as soon as it has been appended.
        let mut rows = mem::take(outputs.floats_mut(FEATURES));
        rows.reserve_exact(rows.len() * deepstack.len());
        for &name in deepstack {
            rows.extend(mem::take(outputs.floats_mut(name)));
        }
        Ok(rows)
    }
}

fn spare_on_cpu(graphs: TowerGraphs, options: &Options) -> Spare {
    let graphs = vec![graphs.transformer, graphs.projector];
    let options = Options { backend: Backend::Cpu, ..options.clone() };
    LazyLock::new(Box::new(move || Encoder::load(graphs, &options, &|_| Ok(())).wait()))
}

async fn run(encoder: &Encoder, graph: usize, sequence: Encoding, wanted: &[&str]) -> Result<NamedRows> {
    let mut outputs = NamedRows::default();
    encoder.run(graph, iter::once(sequence), wanted, &[], |_, rows| outputs = rows).await?;
    Ok(outputs)
}

impl Vision for LoadedTower {
    fn placeholder(&self) -> &str {
        self.front.tower.placeholder()
    }

    fn layout(&self, width: u32, height: u32) -> Result<Vec<LayoutPiece>> {
        self.front.tower.processor.layout(Size::new(width, height))
    }

    fn encode<'a>(&'a self, image: &'a Image, span: usize) -> BoxFuture<'a, Result<Vec<f32>>> {
        Box::pin(self.rows_of(image, span))
    }

    fn row_width(&self) -> usize {
        self.front.tower.row_width
    }

    fn deepstack_layers(&self) -> usize {
        self.front.tower.deepstack.len()
    }

    fn identity(&self) -> u128 {
        self.identity
    }
}

impl Front {
    /// What the transformer takes for one span.
    fn patches(&self, image: &Image, span: usize) -> Result<Encoding> {
        let views = self.views(image, span)?;
        let view = views.get(span).ok_or_else(|| error!(InvalidInput, "the image has no span {span}"))?;
        let processor = &self.tower.processor;
        let places = processor.places(view.size);
        let mut inputs = NamedRows::default();
        inputs.floats_mut(PATCHES).reserve_exact(places.len() * self.tower.patch_width());
        inputs.floats_mut(POSITIONS).reserve_exact(places.len() * self.tower.width);
        for &place in &places {
            processor.append_patch(view, place, self.tower.frames, inputs.floats_mut(PATCHES));
            self.positions.append(processor.patch_grid(view.size), place, inputs.floats_mut(POSITIONS));
        }
        let positions = places.iter().map(|&Place { row, column }| Position { time: 0, row, column }).collect();
        Ok(Encoding { length: places.len(), positions, inputs, ..Encoding::default() })
    }

    /// Decodes and resizes the image, unless that was done for an earlier span.
    fn views(&self, image: &Image, span: usize) -> Result<Arc<[Pixels]>> {
        let kept = self.cut().extract_if(.., |(identity, _)| *identity == image.identity()).next();
        let views = match kept {
            Some((_, views)) => views,
            None => self.tower.processor.views(Pixels::of(image)?)?.into(),
        };
        if span + 1 < views.len() {
            let mut cut = self.cut();
            if cut.len() == MAX_CUT_IMAGES {
                cut.remove(0);
            }
            cut.push((image.identity(), views.clone()));
        }
        Ok(views)
    }

    fn cut(&self) -> MutexGuard<'_, Vec<CutImage>> {
        self.cut.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
