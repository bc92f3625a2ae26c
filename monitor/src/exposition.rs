//! Reads Prometheus's text exposition format, in which a label's value may hold any character.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

/// The label that holds a metric's name.
pub const NAME: &str = "__name__";

/// What identifies a series. As in Prometheus, a label with an empty value is left out.
pub type Labels = BTreeMap<String, String>;

/// The value of each series at one moment.
pub type Samples = BTreeMap<Labels, f64>;

/// Parses an exposition whose samples carry no timestamps.
pub fn parse(text: &str) -> Result<Samples> {
    text.split('\n')
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| parse_sample(line).with_context(|| format!("malformed metric {line:?}")))
        .collect()
}

/// Escapes `text` for use between the quotes of a label's value.
pub fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

fn parse_sample(line: &str) -> Option<(Labels, f64)> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = Labels::from([(NAME.into(), name.into())]);
    if let Some(list) = rest.trim_start().strip_prefix('{') {
        rest = parse_labels(list, &mut labels)?;
    }
    Some((labels, rest.trim().parse().ok()?))
}

/// Reads up to the closing brace, and returns what follows it.
fn parse_labels<'a>(mut rest: &'a str, labels: &mut Labels) -> Option<&'a str> {
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some(after);
        }
        let (name, quoted) = rest.split_once('=')?;
        let (value, after) = parse_quoted(quoted.trim_start())?;
        if !value.is_empty() {
            labels.insert(name.trim_end().into(), value);
        }
        rest = after;
    }
}

fn parse_quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut value = String::new();
    loop {
        value.push(match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                escaped @ ('\\' | '"') => escaped,
                _ => return None,
            },
            plain => plain,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_holds_any_character() {
        let name = "a,b=\"c\"} 1\r\n# \\n\t\u{2028}é";
        let text = format!("# HELP m x\nm{{t=\"{}\",empty=\"\"}} +Inf\n", escape(name));
        let labels = Labels::from([(NAME.into(), "m".into()), ("t".into(), name.into())]);
        assert_eq!(parse(&text).unwrap(), [(labels, f64::INFINITY)].into());
    }

    #[test]
    fn malformed_lines_are_errors() {
        for line in ["m", "m x", "m{a=\"b} 1", "m{a=b} 1", r#"m{a="\q"} 1"#] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
