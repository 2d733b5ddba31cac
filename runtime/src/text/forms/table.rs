//! The description of each form.

use super::{
    CallForm, Headers, Literals, Notation,
    Part::{self, *},
    Spelling, ThoughtForm,
};

/// These have text in every model, though some vocabularies have them as control tokens.
pub const COMMON_TAGS: [&str; 4] = ["<think>", "</think>", "<tool_call>", "</tool_call>"];

/// The forms that a template may teach. The first whose signs it has is taken.
pub(super) static THOUGHT_FORMS: [&ThoughtForm; 4] = [&HARMONY_CHANNELS, &GEMMA_CHANNEL, &MISTRAL_THINK, &THINK];
pub(super) static CALL_FORMS: [&CallForm; 11] =
    [&XML, &HERMES, &LLAMA, &MISTRAL_WITH_ID, &MISTRAL, &MISTRAL_LIST, &GEMMA, &LFM, &HARMONY, &PHI, &GRANITE_3];

pub(super) static THINK: ThoughtForm =
    ThoughtForm { open: "<think>", close: "</think>", gap: "\n\n", recurs: false, headers: None, markers: &[] };

static MISTRAL_THINK: ThoughtForm = ThoughtForm {
    open: "[THINK]",
    close: "[/THINK]",
    gap: "",
    recurs: false,
    headers: None,
    markers: &["[THINK]", "[/THINK]"],
};

static GEMMA_CHANNEL: ThoughtForm = ThoughtForm {
    open: "<|channel>thought",
    close: "<channel|>",
    gap: "",
    recurs: true,
    headers: None,
    markers: &["<|channel>", "<channel|>"],
};

static HARMONY_CHANNELS: ThoughtForm = ThoughtForm {
    open: "<|channel|>analysis<|message|>",
    close: "<|end|>",
    gap: "",
    recurs: true,
    headers: Some(Headers {
        next: "<|start|>assistant",
        before_channel: "<|channel|>",
        before_recipient: "to=",
        end: "<|message|>",
        thought_channel: "analysis",
        answers: &["<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>"],
    }),
    markers: &["<|start|>assistant", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"],
};

/// What most forms have in common.
const USUAL: CallForm = CallForm {
    signs: &[],
    spellings: &[],
    notation: Notation::Json,
    also_reads: &[],
    between: "",
    several: true,
    markers: &[],
    text_is_thought: false,
    tools_in_system: false,
    defaults_as_text: false,
};

/// Hermes, Qwen2.5, Qwen3 and Granite 4.
pub(super) static HERMES: CallForm = CallForm {
    signs: &[&["<tool_call>"]],
    spellings: &[Spelling {
        open: "<tool_call>\n",
        listed: false,
        call: &[Object("arguments")],
        close: "\n</tool_call>",
    }],
    also_reads: &[&XML],
    between: "\n",
    ..USUAL
};

/// Qwen3.5 and Qwen3-Coder.
static XML: CallForm = CallForm {
    signs: &[&["<function="]],
    spellings: &[Spelling {
        open: "<tool_call>\n",
        listed: false,
        call: &[Text("<function="), Name, Text(">\n"), Arguments, Text("</function>")],
        close: "\n</tool_call>",
    }],
    notation: Notation::Xml,
    also_reads: &[&HERMES],
    between: "\n",
    ..USUAL
};

static LLAMA: CallForm = CallForm {
    signs: &[&["\"parameters\": ", "ipython"]],
    spellings: &[Spelling { open: "", listed: false, call: &[Object("parameters")], close: "" }],
    between: ";",
    several: false,
    ..USUAL
};

const MISTRAL_MARKERS: &[&str] = &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"];

/// Mistral 7B, Mixtral and Nemo.
static MISTRAL_LIST: CallForm = CallForm {
    signs: &[&["[TOOL_CALLS]"]],
    spellings: &[Spelling { open: "[TOOL_CALLS]", listed: true, call: &[Object("arguments")], close: "" }],
    also_reads: &[&MISTRAL, &MISTRAL_WITH_ID],
    markers: MISTRAL_MARKERS,
    ..USUAL
};

/// Mistral Small 3.2.
static MISTRAL_WITH_ID: CallForm = CallForm {
    signs: &[&["[TOOL_CALLS]", "[CALL_ID]"]],
    spellings: &[Spelling {
        open: "[TOOL_CALLS]",
        listed: false,
        call: &[Name, Text("[CALL_ID]"), Id(9), Text("[ARGS]"), Arguments],
        close: "",
    }],
    also_reads: &[&MISTRAL, &MISTRAL_LIST],
    markers: MISTRAL_MARKERS,
    ..USUAL
};

/// Ministral 3 and Devstral.
static MISTRAL: CallForm = CallForm {
    signs: &[&["[TOOL_CALLS]", "[ARGS]"]],
    spellings: &[Spelling { open: "[TOOL_CALLS]", listed: false, call: &[Name, Text("[ARGS]"), Arguments], close: "" }],
    also_reads: &[&MISTRAL_WITH_ID, &MISTRAL_LIST],
    markers: MISTRAL_MARKERS,
    ..USUAL
};

static GEMMA: CallForm = CallForm {
    signs: &[&["<|tool_call>"]],
    spellings: &[Spelling {
        open: "<|tool_call>",
        listed: false,
        call: &[Text("call:"), Name, Arguments],
        close: "<tool_call|>",
    }],
    notation: Notation::Literals(&Literals {
        open: "{",
        assign: ":",
        comma: ",",
        close: "}",
        raw_quote: Some("<|\"|>"),
        sorts_keys: true,
    }),
    markers: &["<|tool_call>", "<tool_call|>", "<|\"|>"],
    text_is_thought: true,
    ..USUAL
};

static LFM: CallForm = CallForm {
    // The first templates list the tools, and never write a call.
    signs: &[&["<|tool_call_start|>"], &["<|tool_list_start|>"], &["List of tools: "]],
    spellings: &[Spelling {
        open: "<|tool_call_start|>",
        listed: true,
        call: &[Name, Arguments],
        close: "<|tool_call_end|>",
    }],
    notation: Notation::Literals(&Literals {
        open: "(",
        assign: "=",
        comma: ", ",
        close: ")",
        raw_quote: None,
        sorts_keys: false,
    }),
    also_reads: &[&LFM_JSON],
    markers: &["<|tool_call_start|>", "<|tool_call_end|>"],
    ..USUAL
};

/// LFM2 writes this if its system message asks for calls as JSON.
static LFM_JSON: CallForm = CallForm {
    spellings: &[Spelling {
        open: "<|tool_call_start|>",
        listed: true,
        call: &[Object("arguments")],
        close: "<|tool_call_end|>",
    }],
    ..USUAL
};

const HARMONY_CALL: &[Part] =
    &[Name, Filler { usual: &[" <|constrain|>json", "<|constrain|>json", " json", ""], end: "<|message|>" }, Arguments];

/// gpt-oss. The recipient can come after the channel or before it, and an end token closes the call.
static HARMONY: CallForm = CallForm {
    signs: &[&["<|channel|>", "<|message|>", "functions"]],
    spellings: &[
        Spelling { open: "<|channel|>commentary to=functions.", listed: false, call: HARMONY_CALL, close: "" },
        Spelling { open: "<|channel|>analysis to=functions.", listed: false, call: HARMONY_CALL, close: "" },
        Spelling {
            open: "",
            listed: false,
            call: &[
                Text(" to=functions."),
                Name,
                Filler {
                    usual: &[
                        "<|channel|>commentary json",
                        "<|channel|>commentary <|constrain|>json",
                        "<|channel|>commentary",
                    ],
                    end: "<|message|>",
                },
                Arguments,
            ],
            close: "",
        },
    ],
    several: false,
    text_is_thought: true,
    defaults_as_text: true,
    ..USUAL
};

/// Phi-4-mini.
static PHI: CallForm = CallForm {
    signs: &[&["<|/tool|>"]],
    spellings: &[Spelling {
        open: "<|tool_call|>",
        listed: true,
        call: &[Object("arguments")],
        close: "<|/tool_call|>",
    }],
    markers: &["<|tool_call|>", "<|/tool_call|>"],
    tools_in_system: true,
    ..USUAL
};

static GRANITE_3: CallForm = CallForm {
    signs: &[&["<|tool_call|>"]],
    spellings: &[Spelling { open: "<|tool_call|>", listed: true, call: &[Object("arguments")], close: "" }],
    markers: &["<|tool_call|>"],
    ..USUAL
};

/// What the prompt describes to a model that has no form of its own.
pub(super) static PROMPTED: CallForm = CallForm {
    spellings: &[
        Spelling { open: "<tool_call>", listed: true, call: &[Object("arguments")], close: "</tool_call>" },
        Spelling { open: "<tool_call>\n", listed: false, call: &[Object("arguments")], close: "\n</tool_call>" },
    ],
    also_reads: &[&XML],
    markers: &["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<tools>", "</tools>"],
    ..USUAL
};
