//! Finds a shape of a conversation that a template takes whole.
//!
//! A template can refuse a list of messages, or leave some of it out in silence. To see the second, each text gets a
//! tag, and the tags are counted in what the template writes. Its placeholders for images count too. Nothing
//! here knows any one template.

use serde_json::Value;

use super::{
    jinja::{Budget, is_exhausted},
    repairs::{REPAIR_COUNT, Repair, STAGES, repairs},
};
use crate::{
    Result,
    text::{Message, ReplyForm},
};

/// A tag is this, a number and `TAG_END`. It has only letters and digits, which no filter escapes.
const TAG_START: &str = "tokmillTag";
const TAG_END: char = 'x';

/// Which of the repairs are made.
type Choice = [bool; REPAIR_COUNT];

/// What a template has written.
#[derive(Clone)]
pub struct Rendered {
    pub text: String,
    /// The character that breaks up the control tokens that the caller's text spells.
    pub mark: char,
    /// The indices of the images that it was given, in order.
    pub images: Vec<usize>,
    /// How many placeholders for images it has written.
    pub placeholders: usize,
}

/// A conversation in a shape that its template takes.
pub struct Reshaped {
    pub messages: Vec<Message>,
    /// What the template writes for them.
    pub rendered: Rendered,
    /// The repairs that gave them this shape, in order.
    pub repairs: Vec<Repair>,
    /// Whether the template writes all their text.
    pub is_whole: bool,
}

type Render<'a> = &'a dyn Fn(&[Message]) -> Result<Rendered>;

/// `messages` with the fewest repairs after which `render` writes all their text, and what it writes for them. If no
/// repairs keep all the text, they keep the most. Each of their `images` counts as a text.
///
/// `render` charges `budget`. Once that is spent, the repairs are tried by whole stages, and none is undone.
///
/// If `render` refuses every shape, the error is the one for the list as it is.
pub fn reshape(
    messages: &[Message],
    images: usize,
    form: ReplyForm,
    budget: &Budget,
    render: Render,
) -> Result<Reshaped> {
    let mut trial = Trial::new(messages, images, form, render);
    let (mut choice, mut is_whole) = choose_repairs(&trial, budget)?;
    let mut shape = trial.repair(messages, choice);
    let mut rendered = render(&shape);
    if rendered.as_ref().is_err_and(|error| !is_exhausted(error)) {
        // A tag can hide what a template looks for in a text, such as how it ends.
        trial.untagged = Some(messages);
        (choice, is_whole) = choose_repairs(&trial, budget)?;
        shape = trial.repair(messages, choice);
        rendered = render(&shape);
    }
    Ok(Reshaped { messages: shape, rendered: rendered?, repairs: trial.chosen(choice).collect(), is_whole })
}

/// The best choice, and whether the template writes all the text after it.
fn choose_repairs(trial: &Trial, budget: &Budget) -> Result<(Choice, bool)> {
    let mut choice = Choice::default();
    let mut last_tried = choice;
    let mut best = choice;
    let mut best_kept = trial.kept(choice)?;
    for index in 0..REPAIR_COUNT {
        if best_kept == Some(trial.tags + trial.images) {
            break;
        }
        let before = trial.repair(&trial.tagged, choice);
        choice[index] = trial.repairs[index](before.clone()) != before;
        let ends_stage = STAGES.contains(&(index + 1));
        if choice == last_tried || (budget.is_spent() && !ends_stage) {
            continue;
        }
        last_tried = choice;
        let kept = trial.kept(choice)?;
        if kept > best_kept {
            best = choice;
            best_kept = kept;
        }
    }
    // The last repair was needed, but those before it may not have been.
    let last = best.iter().rposition(|&is_made| is_made).unwrap_or(0);
    for index in (0..last).rev() {
        let mut fewer = best;
        fewer[index] = false;
        if best[index] && !budget.is_spent() && trial.kept(fewer)? >= best_kept {
            best = fewer;
        }
    }
    Ok((best, best_kept.is_none_or(|kept| kept == trial.tags + trial.images)))
}

/// A conversation with its texts tagged, to try repairs on.
struct Trial<'a> {
    tagged: Vec<Message>,
    /// How many tags there are.
    tags: usize,
    images: usize,
    repairs: [Repair; REPAIR_COUNT],
    /// The list itself, if the template must take that as well for a trial to pass.
    untagged: Option<&'a [Message]>,
    render: Render<'a>,
}

impl<'a> Trial<'a> {
    /// Reasoning gets no tag, since templates are meant to drop it.
    fn new(messages: &[Message], images: usize, form: ReplyForm, render: Render<'a>) -> Self {
        let mut tags = 0;
        let mut next_tag = || {
            tags += 1;
            format!("{TAG_START}{}{TAG_END}", tags - 1)
        };
        let mut tagged = Vec::new();
        for message in messages {
            let mut message = message.clone();
            if !message.content().trim().is_empty() {
                let content = format!("{}{}", message.content(), next_tag());
                message = message.with_content(content);
            }
            for call in &mut message.tool_calls {
                call.arguments = tag_arguments(&call.arguments, next_tag());
            }
            tagged.push(message);
        }
        Self { tagged, tags, images, repairs: repairs(form), untagged: None, render }
    }

    fn chosen(&self, choice: Choice) -> impl Iterator<Item = Repair> {
        self.repairs.into_iter().zip(choice).filter_map(|(repair, is_made)| is_made.then_some(repair))
    }

    fn repair(&self, messages: &[Message], choice: Choice) -> Vec<Message> {
        self.chosen(choice).fold(messages.to_vec(), |messages, repair| repair(messages))
    }

    /// What the template writes after the repairs of `choice`, or `None` if it refuses the list.
    fn written(&self, messages: &[Message], choice: Choice) -> Result<Option<Rendered>> {
        match (self.render)(&self.repair(messages, choice)) {
            Ok(rendered) => Ok(Some(rendered)),
            // Each further try would use up the limits again.
            Err(error) if is_exhausted(&error) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// How many texts and images the template writes after the repairs of `choice`, or `None` if it refuses the list.
    fn kept(&self, choice: Choice) -> Result<Option<usize>> {
        if let Some(untagged) = self.untagged
            && self.written(untagged, choice)?.is_none()
        {
            return Ok(None);
        }
        let Some(prompt) = self.written(&self.tagged, choice)? else { return Ok(None) };
        let mut is_written = vec![false; self.tags];
        for after_start in prompt.text.split(TAG_START).skip(1) {
            let number = after_start.split(TAG_END).next().and_then(|digits| digits.parse::<usize>().ok());
            if let Some(flag) = number.and_then(|number| is_written.get_mut(number)) {
                *flag = true;
            }
        }
        let texts = is_written.iter().filter(|&&flag| flag).count();
        Ok(Some(texts + prompt.placeholders.min(prompt.images.len())))
    }
}

/// An object stays an object, and what is not one stays broken.
fn tag_arguments(arguments: &str, tag: String) -> String {
    let text = if arguments.trim().is_empty() { "{}" } else { arguments };
    match serde_json::from_str(text) {
        Ok(Value::Object(mut members)) => {
            members.insert(TAG_START.into(), tag.into());
            Value::Object(members).to_string()
        }
        _ => format!("{text}{tag}"),
    }
}
