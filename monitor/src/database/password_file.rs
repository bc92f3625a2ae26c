//! Looks a password up in a file of `host:port:database:user:password` lines, as libpq does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password on the first line that matches. A file that others can read is passed over.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        eprintln!("ignoring {}: others have access to it", path.display());
        return None;
    }
    let text = fs::read_to_string(path).ok()?;
    text.lines().map(fields).find_map(|fields| {
        let mut pairs = fields.iter().zip(wanted);
        let matches = pairs.all(|(field, wanted)| field == "*" || field == wanted);
        fields.get(wanted.len()).filter(|_| matches).cloned()
    })
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
