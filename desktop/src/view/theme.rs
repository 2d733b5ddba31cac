//! Colours and sizes. The colours are those of the chat page in `web/demo`.

use egui::{
    Color32, Context, CornerRadius, FontId, Stroke, Style, TextStyle, Theme, Ui, epaint::FontColorTransferFunction,
    vec2,
};

pub const CORNERS: CornerRadius = CornerRadius::same(8);

pub fn install(context: &Context) {
    for theme in [Theme::Light, Theme::Dark] {
        context.style_mut_of(theme, |style| {
            set_sizes(style);
            set_colours(style, theme);
        });
    }
}

pub fn accent(ui: &Ui) -> Color32 {
    ui.visuals().selection.stroke.color
}

fn set_sizes(style: &mut Style) {
    style.text_styles.extend([
        (TextStyle::Small, FontId::proportional(13.0)),
        (TextStyle::Body, FontId::proportional(16.0)),
        (TextStyle::Button, FontId::proportional(15.0)),
        (TextStyle::Heading, FontId::proportional(24.0)),
        (TextStyle::Monospace, FontId::monospace(14.0)),
    ]);
    style.spacing.item_spacing = vec2(8.0, 8.0);
    style.spacing.button_padding = vec2(12.0, 7.0);
    style.spacing.icon_width = 16.0;
    style.spacing.icon_spacing = 6.0;
    style.spacing.extra_text_line_spacing = 3.0;
    // A model chooses a link's text, which need not say where it leads.
    style.url_in_tooltip = true;
}

fn set_colours(style: &mut Style, theme: Theme) {
    let colour = |light: u32, dark: u32| {
        let [_, red, green, blue] = if theme == Theme::Light { light } else { dark }.to_be_bytes();
        Color32::from_rgb(red, green, blue)
    };
    let (page, panel, field) = (colour(0xfbfaf8, 0x17181a), colour(0xf1efea, 0x26282c), colour(0xffffff, 0x101113));
    let (line, accent) = (colour(0xd3cfc6, 0x41444a), colour(0x0b6b5d, 0x6fd3bf));
    let (text, strong) = (colour(0x2b2c30, 0xd5d3ce), colour(0x000000, 0xffffff));

    let visuals = &mut style.visuals;
    (visuals.panel_fill, visuals.window_fill, visuals.extreme_bg_color) = (page, page, field);
    (visuals.faint_bg_color, visuals.code_bg_color) = (panel, panel);
    visuals.weak_text_color = Some(colour(0x5d5e63, 0xa4a6ac));
    visuals.error_fg_color = colour(0xa8231a, 0xff9d94);
    visuals.warn_fg_color = colour(0x7d5200, 0xe8c06a);
    visuals.hyperlink_color = colour(0x1a56b8, 0x8ab4f8);
    // egui's font is light, and dark strokes on a pale page are too thin without this.
    visuals.text_options.color_transfer_function = FontColorTransferFunction::TwoCoverageMinusCoverageSq;
    visuals.selection.bg_fill = accent.lerp_to_gamma(page, 0.75);
    visuals.selection.stroke = Stroke::new(1.0, accent);
    visuals.text_cursor.stroke.color = accent;
    let widgets = &mut visuals.widgets;
    for (widget, fill, edge, ink) in [
        (&mut widgets.noninteractive, page, line, text),
        (&mut widgets.inactive, page, line, text),
        (&mut widgets.hovered, panel, line, strong),
        (&mut widgets.active, panel, accent, strong),
        (&mut widgets.open, panel, line, text),
    ] {
        (widget.weak_bg_fill, widget.bg_fill, widget.bg_stroke) = (fill, panel, Stroke::new(1.0, edge));
        (widget.fg_stroke.color, widget.corner_radius, widget.expansion) = (ink, CornerRadius::same(5), 0.0);
    }
}
