//! Text search configurations, by the names that `default_text_search_config` holds.

use super::{Oid, spi, text};

pub const SETTING: &str = "default_text_search_config";

const QUALIFIED: &str = "format('%I.%I', nspname, cfgname)";
const CONFIGURATIONS: &str = "pg_ts_config c JOIN pg_namespace n ON n.oid = cfgnamespace";

/// The configuration that has this name, with its schema. Checks no rights.
pub fn find(name: &str) -> Option<Oid> {
    spi::oids(&format!("SELECT c.oid FROM {CONFIGURATIONS} WHERE {QUALIFIED} = {}", text::literal(name))).pop()
}

pub fn name(configuration: Oid) -> Option<String> {
    text::of(&spi::select(&format!("SELECT {QUALIFIED} FROM {CONFIGURATIONS} WHERE c.oid = {configuration}")).pop()?[0])
}
