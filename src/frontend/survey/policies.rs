//! Row-level security. A policy that depends only on rows and on the owner's role is one more filter.

use super::{Obstacle, Surveyor};
use crate::batch::Image;
use crate::frontend::volatility::{self, Dependence};
use crate::pg::node::{Node, Policy, Query, SQLValueFunction, build};
use crate::pg::{Oid, lookup, relation, spi, text};

/// A function of a user's that is not immutable may well read a setting.
fn asks_session(node: Node) -> bool {
    node.cast().is_some_and(SQLValueFunction::is_session_user)
        || node.functions().into_iter().any(|function| match lookup::is_builtin(function) {
            true => ["current_setting", "session_user"].contains(&&*lookup::function_name(function)),
            false => volatility::of(function) != Dependence::Nothing,
        })
}

impl<'a> Surveyor<'a> {
    /// Gives the relation at `index` the condition under which `reader` sees a row, if any policy
    /// applies to that role or to the owner.
    pub fn apply_policies(&mut self, query: Query<'a>, index: i32, reader: Oid, depth: usize) {
        let (table, memory) = (query.entry(index).relation(), query.node().memory());
        let is_restricted = relation::applies_policies(table, reader);
        if !is_restricted && !relation::applies_policies(table, self.owner) {
            return;
        }
        let policies = if is_restricted { memory.read_policies(table, reader) } else { Vec::new() };
        let of_session = policies
            .iter()
            .find(|policy| policy.condition.any(|node, _| asks_session(node)))
            .map(|policy| text::quoted(&policy.name));
        let (permissive, restrictive): (Vec<Policy>, _) = policies.into_iter().partition(|policy| policy.is_permissive);
        let conditions =
            |policies: Vec<Policy<'a>>| Vec::from_iter(policies.into_iter().map(|policy| policy.condition));
        let permitted = is_restricted.then(|| build::any_of(memory, &conditions(permissive)));
        let condition = build::all_of(memory, &Vec::from_iter(permitted.into_iter().chain(conditions(restrictive))));
        let condition = query.restrict_entry(index, condition);
        self.survey.signature.extend(condition.serialized());

        let (outside, sources) = (std::mem::take(&mut self.survey.obstacles), self.survey.sources.clone());
        // Locked rows have policies of their own, and one that leads back to its table is an error.
        let is_plain = !self.has_row_locks && !self.open_policies.contains(&table);
        if is_plain {
            self.open_policies.push(table);
            for inner in condition.queries() {
                inner.remove_row_locks();
                inner.lock_relations();
            }
            self.visit(condition, reader, depth + 1);
            self.open_policies.pop();
        }
        if !std::mem::replace(&mut self.survey.obstacles, outside).is_empty() || !is_plain {
            let name = relation::name(table);
            self.survey.sources = sources;
            self.note(Obstacle::Policy(format!("row-level security on {name}")));
            self.survey.session_policy =
                of_session.map(|policy| format!("policy {policy} on {name}")).or(self.survey.session_policy.take());
        }
    }

    /// Within a policy, notes that the rows depend on the owner's name, or on all that is known of roles.
    /// Returns `false` elsewhere.
    pub fn depends_on_roles(&mut self, is_only_name: bool) -> bool {
        let is_policy = !self.open_policies.is_empty() && self.open_calls.keeps_role();
        let sql = match is_only_name {
            true => "SELECT current_user::text",
            false => {
                "SELECT concat_ws(' ', oid, rolname, rolsuper, rolinherit, rolname = current_user) FROM pg_roles
                 UNION ALL SELECT m::text FROM pg_auth_members m
                 UNION ALL SELECT datdba::text FROM pg_database WHERE datname = current_database() ORDER BY 1"
            }
        };
        if is_policy {
            self.survey.signature.extend(spi::select(sql).iter().flat_map(Image::of));
        }
        is_policy
    }
}
