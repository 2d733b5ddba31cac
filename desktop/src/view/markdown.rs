//! Draws a model's text, which is not trusted, as Markdown.

use egui::{OutputCommand, Ui, UiBuilder, vec2};
use egui_commonmark::{CommonMarkCache, CommonMarkViewer};

use super::theme::accent;

#[derive(Default)]
pub struct Markdown(CommonMarkCache);

impl Markdown {
    pub fn show(&mut self, ui: &mut Ui, text: &str) {
        // egui can place a word that is longer than a line outside the margins, which would move them for all later
        // turns. So the text goes in a child, and only the child's height is passed on.
        let mut inner = ui.new_child(UiBuilder::new());
        inner.spacing_mut().item_spacing.y = 2.0;
        // This places a code block's copy button.
        inner.spacing_mut().button_padding = vec2(6.0, 3.0);
        // The font has no bold, so strong text and headings stand out by colour.
        inner.visuals_mut().widgets.active.fg_stroke.color = accent(ui);
        CommonMarkViewer::new().show(&mut inner, &mut self.0, text);
        ui.allocate_space(vec2(0.0, inner.min_rect().height()));
        refuse_other_links(ui);
    }
}

/// Takes back any request to open a link that is not a web address, since it could open a file or start a program.
fn refuse_other_links(ui: &Ui) {
    let is_refused = |command: &mut _| matches!(command, OutputCommand::OpenUrl(link) if !is_web_address(&link.url));
    let refused = ui.output_mut(|output| output.commands.extract_if(.., is_refused).count());
    if refused > 0 {
        log::warn!("the link was not opened, because it is neither http nor https");
    }
}

fn is_web_address(url: &str) -> bool {
    let Some((scheme, _)) = url.split_once("://") else { return false };
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

#[cfg(test)]
mod tests {
    use egui::{Context, Event, Modifiers, PointerButton, RawInput, pos2};

    use super::*;

    fn draw(context: &Context, text: &str, events: Vec<Event>) -> Vec<OutputCommand> {
        let input = RawInput { events, ..Default::default() };
        let mut output = context.run_ui(input, |ui| Markdown::default().show(ui, text));
        output.textures_delta.clear();
        output.platform_output.commands
    }

    fn opens_when_clicked(url: &str) -> bool {
        let context = Context::default();
        let text = format!("[a link to click]({url})");
        // This point lies on the link's text.
        let pos = pos2(20.0, 8.0);
        let button =
            |pressed| Event::PointerButton { pos, button: PointerButton::Primary, pressed, modifiers: Modifiers::NONE };
        let frames = [vec![], vec![Event::PointerMoved(pos)], vec![button(true)], vec![button(false)]];
        let mut commands = frames.into_iter().flat_map(|events| draw(&context, &text, events));
        commands.any(|command| matches!(command, OutputCommand::OpenUrl(_)))
    }

    #[test]
    fn only_web_links_open() {
        for url in ["http://example.com", "HTTPS://example.com/page"] {
            assert!(opens_when_clicked(url), "{url}");
        }
        for url in ["file:///notes.txt", "notes.txt", "mailto:a@example.com", "app:http://example.com"] {
            assert!(!opens_when_clicked(url), "{url}");
        }
    }

    #[test]
    fn a_very_long_word_leaves_the_margins_alone() {
        let mut output = Context::default().run_ui(RawInput::default(), |ui| {
            ui.set_max_width(150.0);
            let margins = ui.max_rect().x_range();
            Markdown::default().show(ui, &format!("**a {}", "b".repeat(100)));
            assert_eq!(ui.max_rect().x_range(), margins);
        });
        output.textures_delta.clear();
    }

    #[test]
    fn nothing_can_load_an_image() {
        let context = Context::default();
        draw(&context, "![picture](picture.png)", vec![]);
        assert!(context.loaders().image.lock().is_empty());
        assert!(context.try_load_bytes(concat!("file://", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).is_err());
    }

    #[test]
    fn a_reply_can_be_drawn_wherever_the_stream_has_got_to() {
        let reply = "# Título\n\n1. **a** `b`\n   - [x] c\n     > d\n     > - e\n\n> [!NOTE]\n> > f\n\n\
                     | g | h |\n|---|---|\n| [i](j) | ![k](l) |\n\n```rust\nfn m() {}\n```\nn\n: o[^p]\n\n[^p]: <b>q</b>";
        let context = Context::default();
        for (end, _) in reply.char_indices() {
            draw(&context, &reply[..end], vec![]);
        }
    }
}
