//! Parses PromQL, and says where a query that breaks the grammar goes wrong.
//!
//! The parser gives no position. The mistake is the first token after which no ending makes a query,
//! so it is found by bisection, trying a few endings each time.

use promql_parser::parser::{self, Expr};
use regex_lite::{Match, Regex};

/// All that the parser says of a query that breaks the grammar.
const UNGRAMMATICAL: &str = "invalid promql query";
/// Strings, comments, words and numbers, operators of two characters, and any other character.
const TOKEN: &str = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|#.*|[\w.:]+|[=!<>]=|[=!]~|\S"#;
/// One of these completes what is under way at any point of a query, but for its open brackets.
const ENDINGS: [&str; 7] = ["", "x", "5m", "\"\"", "=\"\"", "(x)", "(x) (x)"];

pub fn parse(text: &str) -> Result<Expr, String> {
    parse_or_refuse(text).map_err(|message| if message == UNGRAMMATICAL { locate(text) } else { message })
}

fn parse_or_refuse(text: &str) -> Result<Expr, String> {
    // The parser panics on some numbers that do not fit a duration.
    std::panic::catch_unwind(|| parser::parse(text)).unwrap_or_else(|_| Err("invalid query".into()))
}

fn locate(text: &str) -> String {
    let tokens: Vec<_> = Regex::new(TOKEN).expect("valid").find_iter(text).collect();
    let indexes: Vec<_> = (0..tokens.len()).collect();
    let sound = indexes.partition_point(|&last| can_be_completed(&text[..tokens[last].end()], &tokens[..=last]));
    match tokens.get(sound) {
        Some(token) => {
            format!("unexpected \"{}\" at character {}", token.as_str(), text[..token.start()].chars().count() + 1)
        }
        None => "the query ends too soon".into(),
    }
}

fn can_be_completed(start: &str, tokens: &[Match]) -> bool {
    let mut unclosed = Vec::new();
    for token in tokens {
        match token.as_str() {
            "(" => unclosed.push(')'),
            "[" => unclosed.push(']'),
            "{" => unclosed.push('}'),
            ")" | "]" | "}" => _ = unclosed.pop(),
            _ => {}
        }
    }
    let closers: Vec<_> = unclosed.iter().rev().map(char::to_string).collect();
    let (innermost, outer) = closers.split_at(closers.len().min(1));
    let (innermost, outer) = (innermost.concat(), outer.concat());
    // A list of labels, as in `sum by (a`, is followed by an operand.
    let mut endings = ENDINGS.iter().flat_map(|ending| ["", "(x)"].map(|operand| (ending, operand)));
    endings.any(|(ending, operand)| {
        let gap = if start.ends_with('[') {
            ""
        } else if innermost == "]" {
            " "
        } else {
            "\n"
        };
        let query = format!("{start}{gap}{ending}{innermost}{operand}{outer}");
        parser::lexer(&query).is_ok() && parse_or_refuse(&query).err().is_none_or(|message| message != UNGRAMMATICAL)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (query, expected) in [
            ("sum by action (g)", "unexpected \"action\" at character 8"),
            ("sum(g) by", "the query ends too soon"),
            ("g +", "the query ends too soon"),
            ("sum(rate(g[1m]) g)", "unexpected \"g\" at character 17"),
            ("sum without(a,,)(g)", "unexpected \",\" at character 15"),
            ("g{t=\"é)\"} h", "unexpected \"h\" at character 11"),
            ("select x from g", "unexpected \"x\" at character 8"),
        ] {
            assert_eq!(parse(query).unwrap_err(), expected, "{query}");
        }
    }

    #[test]
    fn nothing_sound_is_blamed() {
        let query = "max(sum by (a, b) (rate(g{t=~\"x\", u!='y'}[5m] offset 1m))) / on (a) group_left (b) \
                     -min_over_time(h[1h:1m] @ 5) > bool 1.5 # why\n or topk(3, g) without (a)";
        let tokens: Vec<_> = Regex::new(TOKEN).unwrap().find_iter(query).collect();
        for (last, token) in tokens.iter().enumerate() {
            assert!(can_be_completed(&query[..token.end()], &tokens[..=last]), "{}", &query[..token.end()]);
        }
    }
}
