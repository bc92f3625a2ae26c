//! Tells a stream table's subscribers of a refresh.

use crate::catalog::Definition;
use crate::dvm::state::Counts;
use crate::pg::notify;
use serde_json::json;

pub fn announce(definition: &Definition, Counts { inserted, updated, deleted }: Counts) {
    for channel in definition.channels.keys().filter(|_| inserted + updated + deleted > 0) {
        let payload =
            json!({ "name": definition.name(), "inserted": inserted, "updated": updated, "deleted": deleted });
        notify::send(channel, &payload.to_string());
    }
}
