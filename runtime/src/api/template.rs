//! Rendering a chat template by itself.

use crate::{Result, error::error, text};

/// Renders a Jinja chat template as a model's is rendered, within the same limits of time and memory.
///
/// `variables` is a JSON object, as text or as a `serde_json::Value`.
///
/// ```
/// let template = "{% for message in messages %}[{{ message.role }}] {{ message.content }}{% endfor %}";
/// let variables = r#"{ "messages": [{ "role": "user", "content": "Hi" }] }"#;
/// assert_eq!(tokmill::render_template(template, variables)?, "[user] Hi");
/// # Ok::<_, tokmill::Error>(())
/// ```
pub fn render_template(source: &str, variables: impl ToString) -> Result<String> {
    let variables = serde_json::from_str(&variables.to_string())
        .map_err(|cause| error!(InvalidInput, "a template's variables are not JSON: {cause}").with_source(cause))?;
    text::render_template(source, &variables)
}
