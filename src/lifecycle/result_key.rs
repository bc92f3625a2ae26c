//! The key of a stream table.

use crate::dvm::physical::Plan;
use crate::pg::Relation;

/// The positions of the columns that tell the rows apart. A user's primary key or replica identity
/// comes first, since subscribers and foreign keys go by that; then the query's own key; and then
/// any other unique index.
pub fn key(table: &Relation, plan: Option<&Plan>) -> Option<Vec<usize>> {
    let attributes = table.attributes();
    let position = |number: &i16| attributes.iter().position(|column| column.number == *number);
    let declared = |is_identity| {
        let indexes = table.indexes().into_iter().filter(|index| index.is_key() && index.is_identity == is_identity);
        let mut keys = indexes.filter_map(|index| index.keys.iter().map(position).collect::<Option<Vec<_>>>());
        keys.find(|key| plan.is_none_or(|plan| plan.can_locate_by(key)))
    };
    declared(true).or_else(|| plan?.key.clone()).or_else(|| declared(false))
}
