//! The few shapes that the plots need.

/// Told apart with any kind of colour vision.
pub const COLOURS: [&str; 6] = ["#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#cc79a7", "#999999"];

pub type Point = (f64, f64);

pub struct Svg(String);

impl Svg {
    pub fn new(width: f64, height: f64) -> Self {
        let mut svg = Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
             viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#222'>\n"
        ));
        svg.rect((0.0, 0.0), (width, height), "#fff");
        svg
    }

    pub fn rect(&mut self, (x, y): Point, (width, height): Point, colour: &str) {
        self.0 += &format!(
            "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
        );
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = Point>, colour: &str, width: f64) {
        let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        self.0 += &format!(
            "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='{width}'/>\n",
            points.join(" ")
        );
    }

    /// `attributes` are written as they are, and `text` is escaped.
    pub fn text(&mut self, (x, y): Point, attributes: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{text}</text>\n");
    }

    /// A swatch and its meaning.
    pub fn key(&mut self, (x, y): Point, colour: &str, text: &str) {
        self.rect((x, y - 10.0), (12.0, 12.0), colour);
        self.text((x + 18.0, y), "", text);
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}
