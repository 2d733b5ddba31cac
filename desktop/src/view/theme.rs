//! Colours and sizes. The colours are those of the chat page in `web/demo`.

use egui::{
    Color32, Context, CornerRadius, FontId, Stroke, Style, TextStyle, Theme, Ui, epaint::FontColorTransferFunction,
    style::WidgetVisuals, vec2,
};

pub const CORNERS: CornerRadius = CornerRadius::same(8);
const WIDGET_CORNERS: CornerRadius = CornerRadius::same(5);

pub fn install(context: &Context) {
    for theme in [Theme::Light, Theme::Dark] {
        context.style_mut_of(theme, |style| {
            set_sizes(style);
            set_colours(style, &Palette::of(theme));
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

struct Palette {
    page: Color32,
    panel: Color32,
    field: Color32,
    line: Color32,
    accent: Color32,
    text: Color32,
    strong_text: Color32,
    weak_text: Color32,
    error: Color32,
    warning: Color32,
    link: Color32,
}

impl Palette {
    fn of(theme: Theme) -> Self {
        let colour = |light: u32, dark: u32| {
            let rgb = if theme == Theme::Light { light } else { dark };
            let [_, red, green, blue] = rgb.to_be_bytes();
            Color32::from_rgb(red, green, blue)
        };
        Self {
            page: colour(0xfbfaf8, 0x17181a),
            panel: colour(0xf1efea, 0x26282c),
            field: colour(0xffffff, 0x101113),
            line: colour(0xd3cfc6, 0x41444a),
            accent: colour(0x0b6b5d, 0x6fd3bf),
            text: colour(0x2b2c30, 0xd5d3ce),
            strong_text: colour(0x000000, 0xffffff),
            weak_text: colour(0x5d5e63, 0xa4a6ac),
            error: colour(0xa8231a, 0xff9d94),
            warning: colour(0x7d5200, 0xe8c06a),
            link: colour(0x1a56b8, 0x8ab4f8),
        }
    }
}

fn set_colours(style: &mut Style, palette: &Palette) {
    let Palette { page, panel, line, accent, text, strong_text, .. } = *palette;
    let visuals = &mut style.visuals;
    visuals.panel_fill = page;
    visuals.window_fill = page;
    visuals.extreme_bg_color = palette.field;
    visuals.faint_bg_color = panel;
    visuals.code_bg_color = panel;
    visuals.weak_text_color = Some(palette.weak_text);
    visuals.error_fg_color = palette.error;
    visuals.warn_fg_color = palette.warning;
    visuals.hyperlink_color = palette.link;
    // egui's font is light, and dark strokes on a pale page are too thin without this.
    visuals.text_options.color_transfer_function = FontColorTransferFunction::TwoCoverageMinusCoverageSq;
    visuals.selection.bg_fill = accent.lerp_to_gamma(page, 0.75);
    visuals.selection.stroke = Stroke::new(1.0, accent);
    visuals.text_cursor.stroke.color = accent;

    let paint = |widget: &mut WidgetVisuals, fill, border, label| {
        widget.weak_bg_fill = fill;
        widget.bg_fill = panel;
        widget.bg_stroke = Stroke::new(1.0, border);
        widget.fg_stroke.color = label;
        widget.corner_radius = WIDGET_CORNERS;
        widget.expansion = 0.0;
    };
    let widgets = &mut visuals.widgets;
    paint(&mut widgets.noninteractive, page, line, text);
    paint(&mut widgets.inactive, page, line, text);
    paint(&mut widgets.hovered, panel, line, strong_text);
    paint(&mut widgets.active, panel, accent, strong_text);
    paint(&mut widgets.open, panel, line, text);
}
