//! Finds where a small change will still read a whole table, group or partition.

use super::plan::Plan;
use crate::dvm::expr::Access;
use crate::dvm::logical::tree::{NodeId, Op, Scan};
use crate::dvm::operators::{Cliff, Probe};
use crate::dvm::types::Column;
use crate::names::{identifier, list};
use std::collections::BTreeSet;

impl Plan {
    /// Each with the node that is read, or that reads.
    pub fn cliffs(&self) -> BTreeSet<(NodeId, Cliff)> {
        let own = self.operators.iter().filter_map(|(id, operator)| Some((*id, operator.describe().cliff?)));
        let unserved = self.probes().into_iter().filter(|probe| !self.context.is_served(probe));
        own.chain(self.hot_keys.iter().cloned())
            .chain(unserved.filter_map(|probe| Some((probe.0, self.scan_for(&probe)?))))
            .collect()
    }

    fn scan_for(&self, (id, paths): &Probe) -> Option<Cliff> {
        let (tree, best) = (&self.context.tree, paths.iter().map(|(_, access)| *access).min()?);
        let is_large = |id: &NodeId| matches!(&tree[*id].op, Op::Scan(scan) if !scan.table.is_tiny);
        let is_capped = matches!(&tree[*id].op, Op::Window(window) if window.cap.is_some());
        if best == Access::Whole || is_capped || !tree.reachable(*id).iter().any(is_large) {
            return None;
        }
        let columns = paths.iter().filter(|(_, access)| *access == best).map(|(column, _)| column);
        let (effect, remedy) = match &tree[*id].op {
            Op::Scan(scan) if best < Access::Computed => {
                (format!("scan a source, unless you run: {}", index_command(scan, columns, best)), None)
            }
            Op::Scan(scan) if scan.table.has_expression_index => return None,
            Op::Scan(scan) => (
                format!(
                    "scan {}, where no index can find rows by what the query makes of {}",
                    scan.table.name,
                    list(names(scan, columns))
                ),
                Some("Compare a plain column with = or a range, or index the expression that is compared."),
            ),
            _ => (
                "scan an intermediate result, where no index can find rows by what the query makes of them".into(),
                Some("Compare a plain column with = or a range. A stream table of its own can compute that column."),
            ),
        };
        Some(Cliff { effect, remedy })
    }
}

fn names<'a>(scan: &Scan, columns: impl Iterator<Item = &'a Column>) -> Vec<String> {
    let mut names = Vec::new();
    for (_, name) in columns.filter_map(|column| scan.fields.iter().find(|(field, _)| field == column)) {
        names.extend(Some(identifier(name)).filter(|name| !names.contains(name)));
    }
    names
}

fn index_command<'a>(scan: &Scan, columns: impl Iterator<Item = &'a Column>, access: Access) -> String {
    let columns = Vec::from_iter(columns);
    let method = match access {
        Access::Overlap if !columns[0].ty.sql.ends_with("[]") && columns[0].ty.sql != "jsonb" => "USING gist ",
        Access::Element | Access::Overlap => "USING gin ",
        _ => "",
    };
    format!("CREATE INDEX ON {} {method}({});", scan.table.name, list(names(scan, columns.into_iter())))
}
