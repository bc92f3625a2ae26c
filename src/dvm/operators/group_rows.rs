//! Finds the input rows of some groups.

use crate::dvm::access::Paths;
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Access, Expr};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::{Context, Work};
use crate::dvm::sql::{Binary, Builtin, Input, Name, Scalar, Select, Source, Unary};
use crate::dvm::types::Column;

/// The input of an aggregate or a window, to be read by its keys.
pub struct GroupRows {
    pub input: Input,
    keys: Vec<Column>,
    /// The keys of the groups that are wanted.
    wanted: Vec<Column>,
    /// For each key that is a time bucket: the time, and the range of it that holds the wanted group.
    ranges: Vec<Option<(Column, Expr)>>,
}

fn is_null(key: &Column) -> Scalar {
    Scalar::from(key).unary(Unary::IsNull)
}

impl GroupRows {
    pub fn new(context: &Context, id: NodeId, keys: &[Column]) -> Self {
        let (tree, input) = (&context.tree, context.inputs(id).remove(0));
        let wanted: Vec<_> = keys.iter().enumerate().map(|(n, key)| tree.scratch_column(n, &key.ty)).collect();
        let range = |(key, wanted): (&Column, &Column)| {
            let bucket = tree.bucket(input.id, key)?;
            Some((bucket.column.clone(), bucket.around(&wanted.into(), &tree.types.boolean)))
        };
        Self { ranges: keys.iter().zip(&wanted).map(range).collect(), input, keys: keys.to_vec(), wanted }
    }

    pub fn lookup(&self) -> (NodeId, Paths) {
        let by_key = self.keys.iter().map(|key| (key.clone(), Access::Equal));
        let by_time = self.ranges.iter().flatten().map(|(time, _)| (time.clone(), Access::Range));
        let whole =
            self.input.columns.iter().filter(|_| self.keys.is_empty()).map(|column| (column.clone(), Access::Whole));
        (self.input.id, by_key.chain(by_time).chain(whole).collect())
    }

    /// The rows of each group whose keys one of the deltas holds.
    ///
    /// `IS NOT DISTINCT FROM` could use no index, so there is one source for each pattern of NULLs
    /// among the keys.
    pub fn of(&self, groups: &[&Delta], work: &mut Work) -> Vec<Source> {
        if self.keys.is_empty() {
            return vec![(&self.input).into()];
        }
        let renamed = groups.iter().map(|delta| Select::of(*delta).compute_each(self.wanted.iter().zip(&self.keys)));
        let distinct = Select::of(Source::UnionAll(renamed.collect())).group_by(&self.wanted).select(&self.wanted);
        let Some(groups) = work.sum([distinct.weighted(1)], &self.wanted) else { return Vec::new() };
        let (nulls, mut patterns) = (Vec::from_iter(self.wanted.iter().map(is_null)), Vec::<Vec<bool>>::new());
        let names = (0..).map(|n| Name::Numbered("lacks", n));
        work.inputs.query(&Select::of(&groups).group_by(&nulls).compute_each(names.zip(&nulls)), &mut |row| {
            patterns.push(row.iter().map(|value| *value == true.into()).collect());
        });
        let rows = |pattern: Vec<bool>| {
            let keys = self.keys.iter().zip(&self.wanted).zip(&pattern);
            let matches =
                keys.map(|((key, wanted), null)| if *null { is_null(key) } else { Scalar::from(key).same(wanted) });
            let ranges = self.ranges.iter().zip(&pattern).filter_map(|(range, null)| {
                range.as_ref().map(|(time, is_near)| if *null { is_null(time) } else { is_near.into() })
            });
            let [found, expected] =
                [Scalar::builtin(Builtin::Array, &nulls), Scalar::builtin(Builtin::Array, pattern.clone())];
            let joined = Select::of(&self.input).join(&groups).filter([found.binary(Binary::Equal, expected)]);
            joined.filter(matches).filter(ranges).select(&self.input.columns).into()
        };
        patterns.into_iter().map(rows).collect()
    }
}
