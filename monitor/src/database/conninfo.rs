//! Gathers connection settings as libpq does: from a database name, `key=value` pairs or a URL, and
//! then from the environment. `tokio_postgres` knows neither the environment nor the TLS settings.
//!
//! A connection string may hold a password, so no message quotes it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use regex_lite::Regex;

/// Values by libpq's keywords. None is empty.
pub type Settings = BTreeMap<String, String>;

const VARIABLES: [(&str, &str); 18] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
    // Not supported, but ignoring these would reach another server, or a revoked one.
    ("service", "PGSERVICE"),
    ("sslcrl", "PGSSLCRL"),
];

pub fn resolve(conninfo: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Settings> {
    let mut settings = match conninfo.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => parse_url(rest)?,
        _ if conninfo.contains('=') => parse_pairs(conninfo)?,
        _ => Settings::from([("dbname".into(), conninfo.into())]),
    };
    settings.retain(|_, value| !value.is_empty());
    for (keyword, variable) in VARIABLES {
        if let Some(value) = environment(variable).filter(|value| !value.is_empty()) {
            settings.entry(keyword.into()).or_insert(value);
        }
    }
    Ok(settings)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

fn parse_pairs(text: &str) -> Result<Settings> {
    let pair = regex(r"(?s)^(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|((?:\\.|[^\\\s])*))\s*");
    let escape = regex(r"(?s)\\(.)");
    let mut settings = Settings::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let found = pair.captures(rest).context("expected key=value")?;
        let bare = found.get(3).map_or("", |bare| bare.as_str());
        ensure!(!bare.starts_with('\''), "unterminated quoted value");
        let value = found.get(2).map_or(bare, |quoted| quoted.as_str());
        settings.insert(found[1].into(), escape.replace_all(value, "$1").into());
        rest = &rest[found[0].len()..];
    }
    Ok(settings)
}

/// Parses what follows the scheme.
fn parse_url(text: &str) -> Result<Settings> {
    let url = regex(r"^(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$");
    let url = url.captures(text).context("malformed URL")?;
    let part = |index| url.get(index).map_or("", |part| part.as_str());

    let (hosts, ports): (Vec<_>, Vec<_>) = part(3)
        .split(',')
        .map(|server| match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host, port),
            _ => (server, ""),
        })
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs =
        vec![("user", part(1)), ("password", part(2)), ("host", &hosts), ("port", &ports), ("dbname", part(4))];
    for parameter in part(5).split_terminator('&') {
        pairs.push(parameter.split_once('=').context("expected key=value")?);
    }
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from);
    let decoded = pairs.into_iter();
    decoded.map(|(keyword, value)| Ok((decode(keyword)?, decode(value)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(conninfo: &str) -> String {
        let environment = |name: &str| (name == "PGPORT").then(|| "7".into());
        let settings = resolve(conninfo, environment).unwrap();
        let pairs = settings.iter().map(|(key, value)| format!("{key}:{value}"));
        pairs.collect::<Vec<_>>().join("|")
    }

    #[test]
    fn each_form_is_read_and_the_environment_fills_the_gaps() {
        for (conninfo, expected) in [
            ("", "port:7"),
            ("my shop", "dbname:my shop|port:7"),
            (r" port = 1 password='a \'b' ", "password:a 'b|port:1"),
            ("postgres://h", "host:h|port:7"),
            ("postgres://[::1]/d", "dbname:d|host:::1|port:7"),
            (
                "postgresql://u:p%40+@a:1,[::1]:2?sslmode=verify-full",
                "host:a,::1|password:p@+|port:1,2|sslmode:verify-full|user:u",
            ),
        ] {
            assert_eq!(resolved(conninfo), expected);
        }
    }

    #[test]
    fn malformed_strings_are_errors() {
        for conninfo in ["host=a b", "password='a", "=a", "postgres://h?x"] {
            assert!(resolve(conninfo, |_| None).is_err(), "{conninfo}");
        }
    }
}
