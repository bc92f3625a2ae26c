//! Finds the nodes of a query that each group of shards can compute by itself.

use super::tables::Distribution;
use crate::dvm::expr::{Comparing, Expr};
use crate::dvm::logical::tree::{Afresh, Node, NodeId, Op, OpTree, Padding};
use crate::dvm::types::{Column, Columns, Type};
use crate::pg::{Oid, oids};
use std::collections::BTreeMap;

/// Where a node's rows can be computed.
#[derive(Clone)]
pub enum Place {
    /// It reads only reference tables, if any.
    Anywhere,
    Shards(Shards),
    Coordinator,
}

/// The rows are those that each group of shards gives, all together.
#[derive(Clone)]
pub struct Shards {
    pub group: i64,
    /// The columns whose value, unless it is NULL, hashes to the shard that gives the row.
    keys: Columns,
    /// Those of them that are never NULL.
    pub sure_keys: Columns,
    /// Columns of enclosing queries. If there are any, all the rows come of the one shard that they hash to, and
    /// may be asked for only there.
    pins: Columns,
}

pub type Places = BTreeMap<NodeId, Place>;

/// `tables` has those of Citus.
pub fn derive(tree: &OpTree, root: NodeId, tables: &BTreeMap<Oid, Distribution>) -> Places {
    let mut places = Places::new();
    for id in tree.reachable(root) {
        let (node, inputs) = (&tree[id], Vec::from_iter(tree[id].inputs.iter().map(|input| &places[input])));
        let place = match &node.op {
            Op::Scan(scan) => match tables.get(&scan.table.oid) {
                Some(Distribution::Hashed { group, column }) => {
                    let fields = scan.fields.iter().filter(|(_, name)| name == column);
                    let keys = Columns::from_iter(fields.map(|(key, _)| key.clone()));
                    Place::Shards(Shards { group: *group, sure_keys: keys.clone(), keys, pins: Columns::new() })
                }
                Some(Distribution::Reference) => Place::Anywhere,
                _ => Place::Coordinator,
            },
            // These would not mean the same when printed and read again.
            Op::Barrier | Op::Working { .. } | Op::Recursive(_) | Op::Opaque { why: Afresh::NoRule(_), .. } => {
                Place::Coordinator
            }
            _ if node.columns.iter().any(|column| column.ty.packs.is_some()) => Place::Coordinator,
            _ if inputs.iter().any(|input| matches!(input, Place::Coordinator)) => Place::Coordinator,
            _ if inputs.iter().all(|input| matches!(input, Place::Anywhere)) => Place::Anywhere,
            _ => {
                let shards = inputs.iter().map(|input| if let Place::Shards(on) = input { Some(on) } else { None });
                on_shards(node, &Vec::from_iter(shards)).map_or(Place::Coordinator, Place::Shards)
            }
        };
        places.insert(id, place);
    }
    places
}

/// An input is `None` if it can be computed anywhere. At least one cannot.
fn on_shards(node: &Node, inputs: &[Option<&Shards>]) -> Option<Shards> {
    let mut rows = (*inputs.iter().flatten().next()?).clone();
    if inputs.iter().flatten().any(|input| input.group != rows.group) {
        return None;
    }
    let is_pinned = inputs.iter().flatten().all(|input| !input.pins.is_empty());
    let has_pins = inputs.iter().flatten().any(|input| !input.pins.is_empty());
    let is_partitioned_by = |keys: &[Column]| is_pinned || keys.iter().any(|key| rows.sure_keys.contains(key));
    match (&node.op, inputs) {
        (Op::Lateral { .. }, [Some(left), Some(right)]) if !right.pins.is_empty() => {
            rows.pins.extend(&right.pins - &left.keys);
            rows.keys.extend(right.keys.iter().cloned());
            (is_pinned || rows.pins.is_empty()).then_some(())?;
        }
        _ if has_pins && !is_pinned => return None,
        (Op::Union(columns), _) => {
            let renamed = |keys: fn(&Shards) -> &Columns| {
                let is_key = |(input, from): (&Option<&Shards>, _)| input.is_some_and(|on| keys(on).contains(from));
                let kept = columns.iter().filter(|(_, from)| inputs.iter().zip(from).all(is_key));
                kept.filter(|(new, from)| from.iter().all(|old| hash_alike(old, new)))
                    .map(|(new, _)| new.clone())
                    .collect()
            };
            (rows.keys, rows.sure_keys) = (renamed(|on| &on.keys), renamed(|on| &on.sure_keys));
            rows.pins = all_pins(inputs);
            (is_pinned || inputs.iter().all(Option::is_some)).then_some(())?;
        }
        (Op::Map(computed), _) => {
            for (new, old) in computed.iter().filter_map(|(new, value)| Some((new, value.as_column()?))) {
                for keys in [&mut rows.keys, &mut rows.sure_keys] {
                    keys.extend((keys.contains(old) && hash_alike(old, new)).then(|| new.clone()));
                }
            }
        }
        (Op::Aggregate(aggregate), _) => is_partitioned_by(&aggregate.keys).then_some(())?,
        (Op::Window(window), _) => is_partitioned_by(&window.partition).then_some(())?,
        _ if is_pinned => {
            rows.pins = all_pins(inputs);
            rows.keys = inputs.iter().flatten().flat_map(|input| input.keys.clone()).collect();
            rows.sure_keys.clear();
        }
        (Op::Filter(on) | Op::Join(on), _) => rows = joined(inputs, on, &node.free)?,
        (Op::Outer(Padding::Left, _) | Op::Semi(..) | Op::Lateral { .. }, [Some(_), None]) => {}
        (Op::Outer(_, on) | Op::Semi(_, on), [Some(left), Some(right)]) => {
            equalities(on).any(|[a, b]| left.keys.contains(a) && right.keys.contains(b)).then_some(())?;
            rows.keys.extend(right.keys.iter().cloned());
            if matches!(node.op, Op::Outer(Padding::Full, _)) {
                rows.sure_keys.clear();
            }
        }
        _ => return None,
    }
    [&mut rows.keys, &mut rows.sure_keys].into_iter().for_each(|keys| keys.retain(|key| node.columns.contains(key)));
    rows.pins.is_subset(&node.free).then_some(rows)
}

fn all_pins(inputs: &[Option<&Shards>]) -> Columns {
    inputs.iter().flatten().flat_map(|input| input.pins.clone()).collect()
}

/// An inner join keeps to the shards if equalities lead from the keys of one input to those of every other.
fn joined(inputs: &[Option<&Shards>], on: &[Expr], outer: &Columns) -> Option<Shards> {
    let mut apart = Vec::from_iter(inputs.iter().flatten().copied());
    let mut rows = apart.remove(0).clone();
    while let Some([a, b]) = equalities(on).find(|[a, b]| rows.keys.contains(a) && !rows.sure_keys.contains(b)) {
        rows.keys.insert(b.clone());
        rows.sure_keys.extend([a.clone(), b.clone()]);
        for input in apart.extract_if(.., |input| input.keys.contains(b)) {
            rows.keys.extend(input.keys.iter().cloned());
            rows.sure_keys.extend(input.sure_keys.iter().cloned());
        }
    }
    rows.pins.extend(rows.keys.intersection(outer).next().cloned());
    apart.is_empty().then_some(rows)
}

/// The pairs of columns that the predicates make equal and not NULL, each both ways round.
fn equalities(on: &[Expr]) -> impl Iterator<Item = [&Column; 2]> {
    let equal = on.iter().filter_map(|test| test.comparison.as_ref()).filter(|test| test.relation == Comparing::Equal);
    let pairs = equal.filter_map(|test| {
        let [a, b] = test.operands.each_ref().map(compared_as_hashed);
        a.zip(b).filter(|(a, b)| hash_alike(a, b))
    });
    pairs.flat_map(|(a, b)| [[a, b], [b, a]])
}

/// The column that an operand is, unless a cast or a collation has given it another equality than its hash has.
fn compared_as_hashed(operand: &Expr) -> Option<&Column> {
    let is_own = |own: &Type| own.oid == operand.ty.oid || (own.oid, operand.ty.oid) == (oids::VARCHAR, oids::TEXT);
    operand.as_column().filter(|column| is_own(&column.ty) && column.ty.collation == operand.ty.collation)
}

fn hash_alike(a: &Column, b: &Column) -> bool {
    (a.ty.oid, a.ty.collation) == (b.ty.oid, b.ty.collation)
}
