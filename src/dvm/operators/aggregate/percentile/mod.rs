//! Percentiles of one column. Each group keeps its values in a counted tree, so a change costs the
//! tree's depth. NULLs are left out, and a group that has no other value has no row.
//!
//! The state has a row for each page. That of a root is also the group's output.

mod counted_tree;

use crate::batch::sorted::Sorter;
use crate::batch::{Row, Value, pick};
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::{Comparator, Evaluate, compare_keys};
use crate::dvm::logical::aggregate::{Aggregate, Percentile};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::{Context, Description, Filled, Operator, Work};
use crate::dvm::sql::{Input, Name, Scalar, Select, Source, Unary, WEIGHT};
use crate::dvm::state::{Address, Churn, Extra, Layout, Placer, State};
use crate::dvm::types::Column;
use crate::error::{Error, OrRaise};
use counted_tree::{Page, PageId, Pages, ROOT};
use std::collections::HashMap;
use std::rc::Rc;

/// Keeps the values of each group in order.
pub struct Percentiles {
    input: Input,
    keys: Vec<Column>,
    value: Column,
    wanted: Vec<Percentile>,
    /// Its columns are the keys, the page's id, a flag for a root, and the percentiles.
    layout: Rc<Layout>,
    /// The node's columns.
    output: Vec<Column>,
}

impl Percentiles {
    pub fn new(context: &Context, id: NodeId, aggregate: &Aggregate, wanted: Vec<Percentile>) -> Self {
        let (tree, keys) = (&context.tree, aggregate.keys.clone());
        let (page, is_root) = (tree.scratch_column(0, &tree.types.bigint), tree.scratch_column(1, &tree.types.boolean));
        let columns = keys.iter().chain([&page, &is_root]).chain(aggregate.calls.iter().map(|call| &call.column));
        let mut layout = context.new_layout(columns.cloned().collect(), keys.len() + 1);
        layout.extras.push((Extra::Encoded, tree.types.bytes.clone()));
        (layout.present, layout.churn) = (Some(is_root), Churn::Neighbours);
        let (input, value) = (context.inputs(id).remove(0), wanted[0].order.column.clone());
        Self { input, keys, value, wanted, layout: Rc::new(layout), output: context.columns(id) }
    }

    /// Adds about `count` weighted rows to their groups, and returns how many of those there are.
    fn add(&self, (rows, count): (Source, f64), weight: Scalar, mut output: Option<&mut Sorter>, work: &Work) -> u64 {
        // Values are sorted here, as many as fit. Only if there are far more must they also come in order.
        let budget = work.evaluate.workspace().budget / 4;
        let are_many = count * size_of::<Value>() as f64 > 2.0 * budget as f64 || !self.value.ty.by_value;
        let width = self.keys.len();
        let sorted = Select::of(rows)
            .filter([Scalar::from(&self.value).unary(Unary::IsPresent)])
            .select(&self.keys)
            .compute(Name::Helper("value"), &self.value)
            .weighted(weight)
            .order_by(self.keys.iter().map(Name::from).chain(are_many.then_some(Name::Helper("value"))));
        let compare = work.evaluate.comparator(&self.value.ty);
        let mut group = OpenGroup {
            operator: self,
            evaluate: work.evaluate,
            order: Rc::new(move |a, b| compare(a, b).then_with(|| a.cmp(b))),
            pages: GroupPages::new(self, work),
            root: None,
            changes: Vec::new(),
            bytes: 0,
        };
        let mut groups = 0;
        work.inputs.query(&sorted, &mut |row| {
            if group.root.is_none() || !group.pages.has_key(row) {
                group.close(output.as_deref_mut());
                group.open(&row[..width], output.as_deref_mut());
                groups += 1;
            }
            group.bytes += row[width].size();
            group.changes.push((row[width].owned(), row[width + 1].word().expect("a weight is a bigint")));
            if group.bytes > budget {
                group.flush();
            }
        });
        group.close(output);
        groups
    }
}

/// The pages of one group, in the state.
struct GroupPages<'a> {
    state: &'a dyn State,
    placer: Placer<'a>,
    key_order: Vec<Comparator>,
    width: usize,
    key: Row,
    /// Of the pages that have been read.
    addresses: HashMap<PageId, Address>,
    has_written: bool,
}

impl<'a> GroupPages<'a> {
    fn new(operator: &'a Percentiles, work: &Work<'a>) -> Self {
        Self {
            state: work.state(),
            placer: operator.layout.placer(work.evaluate),
            key_order: operator.keys.iter().map(|key| work.evaluate.comparator(&key.ty)).collect(),
            width: operator.layout.columns.len(),
            key: Row::new(),
            addresses: HashMap::new(),
            has_written: false,
        }
    }

    fn has_key(&self, row: &[Value]) -> bool {
        row.starts_with(&self.key) || compare_keys(&self.key_order, row, &self.key).is_eq()
    }

    /// The page, and the columns of its row.
    fn find(&mut self, id: PageId) -> Option<(Page, Row)> {
        let (wanted, mut found) = ([&self.key[..], &[id.into()]].concat(), None);
        let place = self.placer.place(&wanted);
        self.state.find(&wanted, place, &mut |address, row| {
            if row[self.key.len()] == id.into() && self.has_key(row) {
                let page = postcard::from_bytes(row[self.width + 1].bytes().unwrap_or_default());
                let page = page.map_err(|_| Error::damaged("the state of a group")).or_raise();
                found = Some((address, page, row[..self.width].iter().map(Value::owned).collect()));
            }
            found.is_none()
        });
        found.map(|(address, page, row)| {
            self.addresses.insert(id, address);
            (page, row)
        })
    }

    /// Returns the row. `values` are its columns after the id, unless those are NULL.
    fn store(&mut self, id: PageId, page: Option<&Page>, values: Row) -> Option<Row> {
        let row = page.map(|page| {
            let mut row = [self.key.clone(), vec![id.into()], values].concat();
            row.resize(self.width, Value::Null);
            let encoded = postcard::to_stdvec(page).expect("writing to memory succeeds");
            row.extend([self.placer.place(&row).0.into(), encoded.into()]);
            row
        });
        let old = self.addresses.remove(&id).map(|address| (address, &[][..]));
        if old.is_some() || row.is_some() {
            self.state.write(old, row.as_deref());
        }
        row
    }
}

impl Pages for GroupPages<'_> {
    fn read(&mut self, id: PageId) -> Page {
        self.find(id).ok_or_else(|| Error::damaged("the state of a group")).or_raise().0
    }

    fn write(&mut self, id: PageId, page: Option<&Page>) {
        self.has_written = true;
        self.store(id, page, Row::new());
    }
}

/// The group that is being changed. Its root stays in memory until it is closed.
struct OpenGroup<'a> {
    operator: &'a Percentiles,
    evaluate: &'a dyn Evaluate,
    order: Comparator,
    pages: GroupPages<'a>,
    root: Option<Page>,
    changes: Vec<(Value<'static>, i64)>,
    bytes: usize,
}

impl OpenGroup<'_> {
    fn emit(&self, row: &[Value], weight: i64, output: &mut Sorter) {
        output.push(&pick(row, &self.operator.layout.positions(&self.operator.output)), weight);
    }

    /// With no `output`, the state was empty.
    fn open(&mut self, key: &[Value], output: Option<&mut Sorter>) {
        self.pages.key = key.iter().map(Value::owned).collect();
        self.pages.addresses.clear();
        let stored = output.and_then(|output| {
            let (root, row) = self.pages.find(ROOT)?;
            self.emit(&row, -1, output);
            Some(root)
        });
        self.root = Some(stored.unwrap_or_default());
    }

    fn flush(&mut self) {
        self.root.get_or_insert_default().add(std::mem::take(&mut self.changes), &self.order, &mut self.pages);
        self.bytes = 0;
        if std::mem::take(&mut self.pages.has_written) {
            self.pages.state.publish();
        }
    }

    fn close(&mut self, output: Option<&mut Sorter>) {
        if !self.changes.is_empty() {
            self.flush();
        }
        let Some(root) = self.root.take() else { return };
        let mut values = vec![true.into()];
        for wanted in self.operator.wanted.iter().filter(|_| root.count() != 0) {
            let value = self.value(wanted, &root);
            values.push(value.ok_or_else(|| Error::damaged("the state of a group")).or_raise());
        }
        if let Some((row, output)) =
            self.pages.store(ROOT, Some(&root).filter(|_| root.count() != 0), values).zip(output)
        {
            self.emit(&row, 1, output);
        }
    }

    /// The arithmetic is the server's own, step for step.
    fn value(&mut self, wanted: &Percentile, root: &Page) -> Option<Value<'static>> {
        let count = root.count();
        let mut nth = |before: f64| {
            root.nth(if wanted.order.descending { count - 1 - before as i64 } else { before as i64 }, &mut self.pages)
        };
        if !wanted.is_continuous {
            return nth((wanted.fraction * count as f64).ceil().max(1.0) - 1.0);
        }
        let place = wanted.fraction * (count - 1) as f64;
        let (first, share) = (nth(place.floor())?, place.fract());
        if share == 0.0 {
            return Some(first);
        }
        Some(match (first, nth(place.ceil())?) {
            (Value::Word(from), Value::Word(to)) => {
                let [from, to] = [from, to].map(|bits| f64::from_bits(bits as u64));
                (from + share * (to - from)).into()
            }
            (from, to) => self.evaluate.interpolate_intervals(from.bytes()?, to.bytes()?, share).into(),
        })
    }
}

impl Operator for Percentiles {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.input.id]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let change = work.narrowed(changes[0].as_ref()?, &self.keys.iter().chain([&self.value]).cloned().collect())?;
        let mut output = work.sorter();
        self.add(((&change).into(), change.rows.count as f64), WEIGHT.value(), Some(&mut output), work);
        work.finish(output, &self.output)
    }

    fn describe(&self) -> Description {
        Description::new("Aggregate", "sorted_values")
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.add(((&self.input).into(), work.inputs.estimate(&Select::of(&self.input))), 1.into(), None, work).into()
    }
}
