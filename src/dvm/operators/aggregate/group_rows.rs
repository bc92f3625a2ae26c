//! Finds the input rows of some groups.

use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::{Context, Work};
use crate::dvm::sql::{Binary, Builtin, Input, Name, Scalar, Select, Source, Unary};
use crate::dvm::types::Column;

/// An aggregate's input, to be read by its keys.
pub struct GroupRows {
    pub input: Input,
    keys: Vec<Column>,
    /// The keys of the groups that are wanted.
    wanted: Vec<Column>,
}

fn is_null(key: &Column) -> Scalar {
    Scalar::from(key).unary(Unary::IsNull)
}

impl GroupRows {
    pub fn new(context: &Context, id: NodeId, keys: &[Column]) -> Self {
        let wanted = keys.iter().enumerate().map(|(n, key)| context.tree.scratch_column(n, &key.ty)).collect();
        Self { input: context.inputs(id).remove(0), keys: keys.to_vec(), wanted }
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
            let [found, expected] =
                [Scalar::builtin(Builtin::Array, &nulls), Scalar::builtin(Builtin::Array, pattern.clone())];
            let joined = Select::of(&self.input).join(&groups).filter([found.binary(Binary::Equal, expected)]);
            joined.filter(matches).select(&self.input.columns).into()
        };
        patterns.into_iter().map(rows).collect()
    }
}
