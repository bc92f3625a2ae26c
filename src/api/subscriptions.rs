//! The channels on which a stream table's refreshes are announced.

use super::{is_visible, owned, require_owner};
use crate::catalog::{self, Definition};
use crate::error::{Error, OrRaise, SqlState};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::{self, notify, text, transaction};

fn update(call: &Call, change: impl Fn(&mut Definition, &str)) -> Output {
    transaction::require_writable("a change of a stream table's subscriptions");
    catalog::check_version().or_raise();
    let (found, channel) = (owned(call), call.required_text(1, "channel"));
    if !notify::is_channel(&channel) {
        Error::new(SqlState::INVALID_PARAMETER, format!("invalid channel name \"{channel}\""))
            .hint("It cannot be empty, or longer than any other name.")
            .raise();
    }
    let changed = |before: Definition| {
        let mut after = before.clone();
        change(&mut after, &channel);
        (after != before).then_some(after)
    };
    // An application may subscribe whenever it starts, and should not wait for a refresh then.
    if changed(found.clone()).is_some() {
        lock::relation(found.result, Lock::RowExclusive);
        Definition::lock(found.id);
        changed(require_owner(Definition::get(found.id))).iter().for_each(Definition::store);
    }
    Output::Nothing
}

pub fn subscribe(call: &Call) -> Output {
    update(call, |definition, channel| _ = definition.channels.entry(channel.into()).or_insert_with(pg::now))
}

pub fn unsubscribe(call: &Call) -> Output {
    update(call, |definition, channel| _ = definition.channels.remove(channel))
}

pub fn list(_: &Call) -> Output {
    let mut rows = Vec::new();
    for definition in Definition::all().into_iter().filter(is_visible) {
        for (channel, since) in &definition.channels {
            let [table, channel] = [&definition.name(), channel].map(|words| text::value(words).into_owned());
            rows.push(vec![table, channel, (*since).into()]);
        }
    }
    Output::Rows(rows)
}
