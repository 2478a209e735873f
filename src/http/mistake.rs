//! A mistake in a policy, and the line it is on.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The way from the top of a policy to one of its values, such as `route`, 2, `rate`.
#[derive(Clone, Debug, Default)]
pub(super) struct Place(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    Item(usize),
}

#[derive(Debug)]
pub(super) struct Mistake {
    place: Place,
    message: String,
    /// What the mistaken part conflicts with.
    other: Option<Place>,
}

impl Place {
    pub fn top(field: &str) -> Self {
        Self::default().field(field)
    }

    pub fn field(&self, name: &str) -> Self {
        Self([&self.0[..], &[Step::Field(name.into())]].concat())
    }

    pub fn item(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Item(index)]].concat())
    }

    pub fn mistake(&self, message: impl ToString) -> Mistake {
        Mistake {
            place: self.clone(),
            message: message.to_string(),
            other: None,
        }
    }

    /// The line of the value, or of the nearest thing around it that the file does have.
    fn line_in(&self, text: &str) -> Option<usize> {
        let top = DeTable::parse(text).ok()?;
        let top = Spanned::new(top.span(), DeValue::Table(top.into_inner()));
        let mut value = &top;
        for step in &self.0 {
            let inner = match step {
                Step::Field(name) => value.get_ref().get(name.as_str()),
                Step::Item(index) => value.get_ref().get(*index),
            };
            let Some(inner) = inner else { break };
            value = inner;
        }
        Some(line_at(text.as_bytes(), value.span().start))
    }

    fn describe(&self, toml: Option<&str>) -> String {
        if let Some(line) = toml.and_then(|text| self.line_in(text)) {
            return format!("line {line}");
        }
        let steps = self.0.iter().map(|step| match step {
            Step::Field(name) => format!(".{}", name.escape_debug()),
            Step::Item(index) => format!("[{index}]"),
        });
        steps.collect::<String>().trim_start_matches('.').into()
    }
}

impl Mistake {
    pub fn against(self, other: &Place) -> Self {
        Self {
            other: Some(other.clone()),
            ..self
        }
    }

    /// Says where the mistake is by line if the policy came from `toml`, and by field otherwise.
    pub fn describe(&self, toml: Option<&str>) -> String {
        let other = self
            .other
            .as_ref()
            .map(|other| format!(" (see {})", other.describe(toml)));
        format!(
            "{}: {}{}",
            self.place.describe(toml),
            self.message,
            other.unwrap_or_default()
        )
    }
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

/// The name that `typed` is most likely a misspelling of.
pub(super) fn suggestion<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed: String = typed
        .chars()
        .take(64)
        .flat_map(char::to_lowercase)
        .collect();
    let scored = names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, name), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.7).then_some(name)
}
