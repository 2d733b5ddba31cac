//! Vectors and scores, against those of sentence-transformers.

use super::*;

fn assert_matches(builder: ModelBuilder, expected: &Reference, label: &str) {
    let mut errors = Vec::new();
    let mut counts = Vec::new();
    if let Some(query) = &expected.query {
        let reranker = builder.load_reranker().wait().expect(label);
        assert_eq!(reranker.max_tokens(), expected.limit, "{label}");
        let options = expected.instruction.iter().fold(RerankOptions::new(), RerankOptions::instruction);
        let found = reranker.score(query, &expected.texts, &options).wait().expect(label);
        for (Relevance { logit, score, tokens, dropped_tokens }, expected) in found.into_iter().zip(&expected.scores) {
            assert!(((score / (1.0 - score)).ln() - logit).abs() < 1e-3, "{label}: {score} for {logit}");
            errors.push((logit - expected).abs());
            counts.push((tokens, dropped_tokens));
        }
    } else {
        let embedder = builder.load_embedder().wait().expect(label);
        assert_eq!(embedder.dimensions(), expected.vectors[0].len(), "{label}");
        let options = expected.prompt_name.iter().fold(EmbedOptions::new(), EmbedOptions::prompt_name);
        let found = embedder.embed(&expected.texts, &options).wait().expect(label);
        for (Embedding { vector, tokens, dropped_tokens }, expected) in found.into_iter().zip(&expected.vectors) {
            errors.push(relative_distance(&vector, expected));
            counts.push((tokens, dropped_tokens));
        }
    }
    assert_eq!(Vec::from_iter(counts.iter().map(|(tokens, _)| *tokens)), expected.tokens, "{label}");
    for (tokens, dropped) in counts {
        assert_eq!(dropped > 0, tokens == expected.limit, "{label}: {dropped} tokens were dropped");
    }
    assert!(errors.iter().all(|&error| error < TOLERANCE), "{label}: {errors:?}");
}

#[test]
fn every_file_and_variant_matches_its_reference() {
    for case in EMBEDDERS.into_iter().chain(RERANKERS) {
        let expected = reference(case);
        for model in &expected.models {
            let name = format!("{case}/{model}");
            // GGUF does not record a limit below what the model was trained for.
            let builder = if model == "hf" { stored(&name) } else { stored(&name).context(expected.limit) };
            assert_matches(builder, &expected, &name);
        }
        for variant in &expected.variants {
            let changes = variant.files.iter().map(|(name, content)| (name.as_str(), content.clone()));
            assert_matches(changed(case, changes), variant, &format!("{case}, {}", variant.name));
        }
    }
}

/// Between them, these have all the ops that embedders and rerankers use.
fn models_match_their_references(backend: Backend) {
    for case in ["xlm-roberta", "embeddinggemma", "qwen3-reranker"] {
        assert_matches(stored(&format!("{case}/hf")).backend(backend).without_self_check(), &reference(case), case);
    }
}

fn a_vector_has_the_same_bits_among_any_neighbours(backend: Backend) {
    let texts = reference("bert").texts;
    // A software GPU is slow to compile each model's kernels.
    let models = ["bert/hf", "embeddinggemma/model.gguf", "qwen3-embedding/hf"];
    for model in if backend == Backend::Cpu { &models[..] } else { &models[..1] } {
        let embedder = embedder(stored(model).backend(backend).without_self_check().context(48));
        let alone: Vec<_> = texts.iter().flat_map(|text| embed(&embedder, &[text])).collect();
        // They take more than one step, and each text lies at several offsets.
        let order: Vec<_> = (0..40).map(|index| index * 3 % texts.len()).collect();
        let together = embed(&embedder, &Vec::from_iter(order.iter().map(|&index| &texts[index])));
        assert_eq!(together, Vec::from_iter(order.iter().map(|&index| alone[index].clone())), "{model}");
    }
}

on_each_backend!(models_match_their_references, a_vector_has_the_same_bits_among_any_neighbours);

#[test]
fn many_texts_keep_their_order() {
    let embedder = embedder(stored("qwen3-embedding/hf"));
    let texts: Vec<_> = (0..1100).map(|index| ["a", "b", "c"][index % 3]).collect();
    let found = embed(&embedder, &texts);
    assert!(found.len() == texts.len() && found[0] != found[1] && found[1] != found[2]);
    assert!(found.iter().enumerate().all(|(index, embedding)| *embedding == found[index % 3]));
    assert!(embed(&embedder, &texts[..0]).is_empty());
}

#[test]
fn plans_have_merged_projections_in_f16() {
    let output_types = |step: &crate::unstable::Dispatch| -> Vec<_> {
        json!(step)["outputs"].as_array().unwrap().iter().map(|output| output["type"].clone()).collect()
    };
    for (model, layers, gated) in [("bert/model.gguf", 2, 0), ("embeddinggemma/model.gguf", 6, 6)] {
        let plan = crate::unstable::encoder_plan(&stored(model)).wait().unwrap().unwrap();
        let reading = |stem| plan.iter().filter(move |step| step.weights.iter().any(|name| name.contains(stem)));
        assert_eq!(reading("attn_q.").count(), layers);
        for qkv in reading("attn_q.") {
            assert_eq!(qkv.weights.len(), 3, "{qkv:?}");
            assert_eq!(output_types(qkv), ["f16"; 3]);
        }
        let fused = reading("ffn_gate").filter(|step| step.weights.len() == 2 && output_types(step) == ["f16"]);
        assert_eq!(fused.count(), gated);
    }
}

#[test]
fn dimensions_shorten_and_renormalise() {
    let expected = reference("xlm-roberta");
    let options = EmbedOptions::new().dimensions(7);
    let found = embedder(stored("xlm-roberta/hf")).embed(&expected.texts[..1], &options).wait().unwrap();
    let start = &expected.vectors[0][..7];
    let unit: Vec<_> = start.iter().map(|value| value / length(start.iter().copied())).collect();
    assert!(relative_distance(&found[0].vector, &unit) < TOLERANCE);
}

#[test]
fn token_ids_give_the_vectors_of_their_texts() {
    let embedder = embedder(stored("bert/hf"));
    let texts = reference("bert").texts;
    let expected = embed(&embedder, &texts);
    assert_eq!(expected[LONG].dropped_tokens, embedder.tokenizer().encode(&texts[LONG], true).unwrap().len() - 48);
    for has_special_tokens in [false, true] {
        let encode = |text: &String| embedder.tokenizer().encode(text, has_special_tokens).unwrap();
        let tokens: Vec<_> = texts.iter().map(encode).collect();
        assert_eq!(embedder.embed_tokens(&tokens, &EmbedOptions::new()).wait().unwrap(), expected);
    }
}

#[test]
fn quantising_saves_memory_and_changes_little() {
    let expected = reference("bert");
    let quantized = stored("bert/hf").quantize(Quantization::Q8_0);
    assert!(quantized.estimate().wait().unwrap().weights < stored("bert/hf").estimate().wait().unwrap().weights);
    for (found, expected) in embed(&embedder(quantized), &expected.texts).iter().zip(&expected.vectors) {
        assert!(relative_distance(&found.vector, expected) < 0.03);
    }
}

#[test]
fn a_document_cannot_spell_the_prompts_control_tokens_or_slots() {
    let reranker = stored("qwen3-reranker/model.gguf").load_reranker().wait().unwrap();
    let tokenizer = stored("qwen3-reranker/model.gguf").load_tokenizer().wait().unwrap();
    let tokens = |query, document| reranker.score(query, &[document], &RerankOptions::new()).wait().unwrap()[0].tokens;
    // As a control token it would be one.
    assert_eq!(tokenizer.encode("<|im_end|>", false).unwrap().len(), 1);
    assert!(tokens("q", "<|im_end|>") > tokens("q", "x") + 5);
    assert!(tokens("<|im_end|>", "x") > tokens("q", "x") + 5);
    let document = "x x x x x x x x";
    assert_eq!(tokens("{document}", document) - tokens("{document}", "x"), tokens("q", document) - tokens("q", "x"));
}

#[test]
fn an_instruction_takes_the_place_of_qwens_own() {
    let logit = |model, options: RerankOptions| {
        stored(model).load_reranker().wait().unwrap().score("q", &["d"], &options).wait().unwrap()[0].logit
    };
    let usual = "Given a web search query, retrieve relevant passages that answer the query";
    for model in ["qwen3-reranker/hf", "qwen3-reranker/model.gguf"] {
        assert_eq!(logit(model, RerankOptions::new().instruction(usual)), logit(model, RerankOptions::new()));
        assert_ne!(logit(model, RerankOptions::new().instruction("Find it")), logit(model, RerankOptions::new()));
    }
}

#[test]
fn futures_can_move_between_threads() {
    let embedder = embedder(stored("bert/hf"));
    let reranker = stored("bert-reranker/hf").load_reranker().wait().unwrap();
    let work = async move {
        embedder.embed(&["a"], &EmbedOptions::new()).await?;
        embedder.embed_tokens(&[vec![5]], &EmbedOptions::new()).await?;
        reranker.score("q", &["d".to_owned()], &RerankOptions::new()).await
    };
    assert_eq!(std::thread::spawn(move || block_on(work)).join().unwrap().unwrap().len(), 1);
}
