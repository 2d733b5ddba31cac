//! From the files of an embedder or a reranker to its graphs.

use super::{
    CLASSIFIER_OUTPUT, POOLED, Places, Pooling, RESULT, Task, Trunk,
    head::{Activation, Answers, Head, Layer, rows_of},
    modules::{read_head, read_modules},
    places::PlaceTables,
    pooling::Mode,
    registry::{POOLING_KEY, QWEN3, Recognized, architecture, recognize},
    task::{gguf_pooling, has_class},
};
use crate::{
    Result,
    blocks::{Builder, Settings, vocabulary},
    checkpoint::{Files, Reading, Tensors},
    error::{bail, ensure},
    families::{Description, registry::can_generate},
    metadata::Metadata,
    plan::{Graph, HIDDEN},
};

/// The stems under which GGUF has EmbeddingGemma's dense layers.
const GGUF_DENSE_LAYERS: [&str; 2] = ["dense_2", "dense_3"];
/// How the stored names of tensors outside the layers begin, if ignoring one would change a model's results. Others,
/// such as a pooler or the head with which a model was pretrained, may go unused.
const ESSENTIAL_PREFIXES: [&str; 6] = ["rope_", "token_", "embeddings.", "dense_", "linear.", "cls.norm"];
/// Older checkpoints store these buffers, which follow from the settings.
const REDUNDANT_SUFFIXES: [&str; 3] = ["inv_freq", "position_ids", "token_type_ids"];

/// Gives the id of a word's token, or says why there is none.
type FindToken<'a> = dyn Fn(&str) -> Result<u32> + Sync + 'a;

/// An embedder or a reranker whose headers have been read and understood.
pub(crate) struct EncoderBlueprint {
    /// The architecture's name in the file's format.
    pub name: &'static str,
    trunk: Box<dyn Trunk>,
    tensors: Tensors,
}

/// What the host must know of a model to feed its graphs and to read their results.
pub(crate) struct EncoderShape {
    /// Whether the pooled rows go through a second graph.
    pub has_head: bool,
    pub is_causal: bool,
    /// It is `None` for a trunk that takes no such rows, and for graphs that are only measured.
    pub places: Option<Places>,
    pub pooling: Pooling,
    /// The width of the trunk's rows.
    pub width: usize,
    /// The width of a text's result.
    pub dimensions: usize,
    /// Whether the host must scale that result to length 1.
    pub normalizes: bool,
    pub vocabulary: usize,
    /// A decoder's classifier reads the last token that is not this one, which pads.
    pub ignored_ending: Option<u32>,
}

impl EncoderBlueprint {
    /// Fails unless the model can serve for `task`.
    pub async fn read(files: &Files, task: Task) -> Result<Self> {
        let declared = Task::declared_by(files).await?;
        // Nothing need tell Qwen3-Reranker from the chat model that it was trained from.
        let may_answer = task == Task::Rerank && architecture(files)? == QWEN3;
        let is_for_another = match declared {
            Task::Generate => can_generate(files) && !may_answer,
            _ => declared != task,
        };
        if is_for_another {
            return Err(declared.refusal(files));
        }
        let Recognized { name, trunk, tensors } = recognize(files).await?;
        let is_plain = tensors.rotations.is_none();
        ensure!(is_plain, Unsupported, "{}: rotated weights are supported only for generating", tensors.origin);
        Ok(Self { name, trunk, tensors })
    }

    /// The longest text that the model was trained for.
    pub fn trained_context(&self) -> usize {
        self.trunk.outline().context
    }

    /// Whether it cannot take a longer one, for want of positions.
    pub fn has_fixed_positions(&self) -> bool {
        self.trunk.numbering().is_some()
    }

    fn is_causal(&self) -> bool {
        self.trunk.is_causal()
    }

    pub fn describe(mut self) -> Result<Description> {
        Ok(Description {
            architecture: self.name,
            outline: self.trunk.outline(),
            vocabulary: vocabulary::size(&mut self.tensors)?,
            has_mtp_head: false,
            is_rotated: false,
        })
    }

    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    ///
    /// The first is the trunk, whose output is [`HIDDEN`]. The head follows if it has layers.
    pub async fn build(
        mut self,
        files: &Files,
        task: Task,
        find_token: &FindToken<'_>,
        settings: Settings,
        reading: Reading,
    ) -> Result<(Vec<Graph>, EncoderShape)> {
        let mut head = self.read_head(files, task, find_token).await?;
        // The host does this last step, since it may have to shorten the vector first.
        let normalizes = head.layers.pop_if(|layer| matches!(layer, Layer::UnitLength)).is_some();
        let width = self.trunk.outline().width;
        let find_tables = |numbering| PlaceTables::find(&mut self.tensors, numbering, width, settings.context);
        let tables = self.trunk.numbering().map(find_tables).transpose()?;

        // The first build shows which small tensors the graphs hold by value, and the second has their values.
        let (mut graphs, dimensions) = self.build_graphs(&head, settings)?;
        self.refuse_ignored_tensors()?;
        let origin = &self.tensors.origin;
        let is_sound = task != Task::Rerank || dimensions == 1;
        ensure!(is_sound, Unsupported, "{origin} gives {dimensions} numbers for a document, and a reranker gives one");
        let mut places = None;
        if reading == Reading::ToRun {
            self.tensors.read_requested().await?;
            (graphs, _) = self.build_graphs(&head, settings)?;
            if let Some(tables) = tables {
                places = Some(tables.read().await?);
            }
        }
        let shape = EncoderShape {
            has_head: !head.layers.is_empty(),
            is_causal: self.is_causal(),
            places,
            pooling: head.pooling,
            width,
            dimensions,
            normalizes,
            vocabulary: vocabulary::size(&mut self.tensors)?,
            ignored_ending: self.ignored_ending(files)?,
        };
        Ok((graphs, shape))
    }

    fn ignored_ending(&self, files: &Files) -> Result<Option<u32>> {
        let Files::Safetensors { config, .. } = files else { return Ok(None) };
        let has_classifier = self.is_causal() && rows_of(&self.tensors, CLASSIFIER_OUTPUT).is_some();
        if has_classifier { config.get("pad_token_id") } else { Ok(None) }
    }

    async fn read_head(&mut self, files: &Files, task: Task, find_token: &FindToken<'_>) -> Result<Head> {
        match files {
            Files::Gguf { metadata, .. } => {
                let keys = metadata.under(&format!("{}.", self.name));
                if task == Task::Embed {
                    return self.embedding_head_of_gguf(&keys);
                }
                let labels: Vec<&str> = keys.get("classifier.output_labels")?.unwrap_or_default();
                self.scoring_head(labels.first().copied(), find_token)
            }
            Files::Safetensors { folder, config, .. } => {
                if let Some(modules) = read_modules(files).await? {
                    if let Some(head) = read_head(&**folder, &modules, &mut self.tensors).await? {
                        return Ok(head);
                    }
                    ensure!(task == Task::Rerank, Unsupported, "{} has no module that pools its tokens", folder.name());
                }
                if task == Task::Embed {
                    // This is what sentence-transformers makes of a plain checkpoint.
                    let takes_last = self.is_causal() && has_class(config, "ForCausalLM")?;
                    return Ok(Head::pooled_by(if takes_last { Mode::Last } else { Mode::Mean }));
                }
                let labels = config.nested("id2label")?.unwrap_or_default();
                self.scoring_head(labels.get("0")?, find_token)
            }
        }
    }

    /// GGUF does not record whether vectors are normalised. They are, as in llama.cpp's server.
    fn embedding_head_of_gguf(&self, keys: &Metadata) -> Result<Head> {
        let mut head = Head::pooled_by(match keys.get(POOLING_KEY)?.unwrap_or(gguf_pooling::NONE) {
            gguf_pooling::NONE if self.is_causal() => Mode::Last,
            gguf_pooling::NONE | gguf_pooling::MEAN => Mode::Mean,
            gguf_pooling::FIRST => Mode::First,
            gguf_pooling::LAST => Mode::Last,
            other => bail!(Unsupported, "{}: {POOLING_KEY} = {other} is not supported", keys.origin),
        });
        for stem in GGUF_DENSE_LAYERS {
            head.layers.extend(rows_of(&self.tensors, stem).map(|rows| Layer::dense(stem, rows, Activation::Identity)));
        }
        head.layers.push(Layer::UnitLength);
        Ok(head)
    }

    fn scoring_head(&self, first_label: Option<&str>, find_token: &FindToken) -> Result<Head> {
        if self.is_causal() && rows_of(&self.tensors, CLASSIFIER_OUTPUT).is_none() {
            let answers = Answers { yes: find_token("yes")?, no: Some(find_token("no")?) };
            return Ok(Head::answering(&self.tensors, answers));
        }
        Head::classifier(&self.tensors, !self.has_fixed_positions(), first_label == Some("yes"))
    }

    /// Gives the graphs, and the width of a text's result.
    fn build_graphs(&mut self, head: &Head, settings: Settings) -> Result<(Vec<Graph>, usize)> {
        let mut trunk = Builder::new(&mut self.tensors, settings);
        let mut hidden = self.trunk.build(&mut trunk)?;
        if head.pooling.picks() {
            hidden = trunk.graph.pick(hidden);
        }
        trunk.graph.output(HIDDEN, hidden);
        let mut graphs = vec![trunk.graph];
        let pooled_width = head.pooling.width(hidden.width);
        if head.layers.is_empty() {
            return Ok((graphs, pooled_width));
        }

        // Quantising these few weights would save nothing.
        let mut model = Builder::new(&mut self.tensors, Settings { context: 1, quantization: None, ..settings });
        let mut x = model.graph.input(POOLED, pooled_width);
        for layer in &head.layers {
            x = layer.apply(&mut model, x)?;
        }
        model.graph.output(RESULT, x);
        graphs.push(model.graph);
        Ok((graphs, x.width))
    }

    /// Refuses a tensor that the graphs did not ask for, if it would change the maths.
    fn refuse_ignored_tensors(&self) -> Result<()> {
        let layers = self.trunk.outline().layers;
        for (name, layer) in self.tensors.unused() {
            let is_essential = match layer {
                Some(layer) => layer < layers,
                None => ESSENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
            };
            if is_essential && !REDUNDANT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
                bail!(Unsupported, "{}: tensor {name} belongs to a feature that is not supported", self.tensors.origin);
            }
        }
        Ok(())
    }
}
