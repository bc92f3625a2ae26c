//! Reduces rows to the change of each group that they touch.

use crate::batch::sorted::SortedRows;
use crate::batch::{Batch, BatchBuilder, Row, Value, Values, pick};
use crate::dvm::accumulators::{Accumulators, Group, Part};
use crate::dvm::cost::COSTLY_EXPRESSION;
use crate::dvm::delta::Delta;
use crate::dvm::logical::aggregate::Aggregate;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::operators::vectorized_agg::VectorizedAggregateOperator;
use crate::dvm::operators::{Context, Work};
use crate::dvm::sql::{Builtin, Name, Scalar, Select, Source, WEIGHT};
use crate::dvm::state::Layout;
use crate::dvm::types::Column;
use crate::error::OrRaise;

/// The filters and maps below an aggregate, which it runs itself, page by page.
pub struct Pipeline {
    /// First the node whose changes go in.
    pub nodes: Vec<NodeId>,
    fields: Vec<Column>,
    steps: Vec<Op>,
    /// Why those are a delta, and not the log of a scan.
    pub not_from_log: Option<&'static str>,
}

impl Pipeline {
    pub fn below(context: &Context, id: NodeId) -> Self {
        let (tree, mut nodes) = (&context.tree, vec![context.tree[id].inputs[0]]);
        let expressions = |id: NodeId| match &tree[id].op {
            _ if context.layouts.contains_key(&id) => None,
            Op::Filter(on) => Some(Vec::from_iter(on)),
            Op::Map(computed) => Some(computed.iter().map(|(_, expr)| expr).collect()),
            _ => None,
        };
        let not_from_log = loop {
            let is_scan = matches!(tree[nodes[0]].op, Op::Scan(_)) && !context.layouts.contains_key(&nodes[0]);
            let cost = match expressions(nodes[0]) {
                _ if !context.switches.vectorized_aggregates => break Some("pg_trickle.vectorized_aggregates is off"),
                None => break (!is_scan).then_some("its input is not a single table"),
                Some(all) => all.iter().map(|expr| expr.cost).sum::<f64>(),
            };
            if context.switches.cost_based_planning && cost > COSTLY_EXPRESSION {
                break Some("rows are made distinct before a costly expression");
            }
            nodes.insert(0, tree[nodes[0]].inputs[0]);
        };
        // A delta is in rows already, so what has no kernel is better left to one statement.
        let has_kernels =
            |id: &NodeId| expressions(*id).is_some_and(|all| all.iter().all(|expr| expr.kernel.is_some()));
        let first = nodes.iter().rposition(|id| !has_kernels(id)).filter(|_| not_from_log.is_some());
        nodes.drain(..first.unwrap_or(0));
        let fields = if not_from_log.is_some() { tree[nodes[0]].columns.clone() } else { tree[nodes[0]].op.makes() };
        let steps = nodes[1..].iter().map(|step| tree[*step].op.clone()).collect();
        Self { fields: fields.into_iter().collect(), steps, nodes, not_from_log }
    }
}

/// Where the rows to aggregate come from.
pub enum Feed<'a> {
    Log(&'a Pipeline),
    Delta(&'a Pipeline, &'a Delta),
    /// Each row of these counts once.
    Rows(Vec<Source>),
    /// The same for the whole input, in a fill.
    All(Source),
}

/// One aggregate, as it is reduced in one refresh.
pub struct Reduction<'a> {
    pub aggregate: &'a Aggregate,
    pub accumulators: &'a Accumulators,
    pub layout: &'a Layout,
    /// Otherwise the server aggregates, row by row.
    pub is_vectorized: bool,
}

type Emit<'a> = &'a mut dyn FnMut(Row, Group);

impl Reduction<'_> {
    /// Rows of a key and an encoded group, placed as in the state.
    pub fn of(&self, feed: Feed, work: &mut Work) -> SortedRows {
        let (mut placer, mut changes, mut encoded) = (self.layout.placer(work.evaluate), work.sorter(), Vec::new());
        let mut emit = |key: Row, group: Group| {
            group.encode_into(&mut encoded);
            let row: Values = key.iter().map(Value::borrowed).chain([encoded[..].into()]).collect();
            changes.push_at(placer.place(&key), &row, 1);
        };
        if self.aggregate.keys.is_empty() && matches!(feed, Feed::Rows(_) | Feed::All(_)) {
            emit(Row::new(), self.accumulators.empty());
        }
        match feed {
            feed if self.is_vectorized => self.by_pages(feed, work, &mut emit),
            Feed::Delta(_, delta) => self.by_server(delta.into(), WEIGHT.value(), work, &mut emit),
            Feed::Rows(sources) => sources.into_iter().for_each(|rows| self.by_server(rows, 1.into(), work, &mut emit)),
            Feed::All(rows) => self.by_server(rows, 1.into(), work, &mut emit),
            Feed::Log(_) => unreachable!("a pipeline is vectorized"),
        }
        let changes = changes.finish();
        work.measured.note_memory(changes.peak);
        changes
    }

    fn by_pages(&self, feed: Feed, work: &mut Work, emit: Emit) {
        let (columns, steps) = match &feed {
            Feed::Delta(pipeline, _) | Feed::Log(pipeline)
                if !pipeline.steps.is_empty() || matches!(feed, Feed::Log(_)) =>
            {
                (pipeline.fields.clone(), pipeline.steps.iter().collect())
            }
            _ => (self.aggregate.reads().into_iter().collect(), Vec::new()),
        };
        let mut operator =
            VectorizedAggregateOperator::new(&columns, &steps, &self.aggregate.keys, self.accumulators, work.evaluate);
        let (budget, mut peak, mut rows) = (work.evaluate.workspace().budget, 0, 0);
        let mut push = |page: Batch| {
            rows += page.len() as u64;
            operator.push(page);
            peak = peak.max(operator.size());
            if operator.size() > budget {
                operator.drain().into_iter().for_each(|(key, group)| emit(key, group));
            }
        };
        let new_page = || BatchBuilder::new(columns.iter().map(|column| column.ty.kind()));
        let mut page = new_page();
        let mut add = |row: &[Value], weight| {
            page.push(row, weight);
            if page.is_full() {
                push(std::mem::replace(&mut page, new_page()).finish());
            }
        };
        match &feed {
            Feed::Delta(_, delta) => {
                let positions = delta.positions(&columns);
                delta.rows.each(|row, weight| add(&pick(row, &positions), weight));
            }
            Feed::Rows(sources) => sources
                .iter()
                .for_each(|rows| work.inputs.query(&Select::of(rows).select(&columns), &mut |row| add(row, 1))),
            Feed::All(rows) => work.inputs.query_in_bulk(&Select::of(rows).select(&columns), &mut |row| add(row, 1)),
            Feed::Log(pipeline) => work.inputs.changes(pipeline.nodes[0], &mut push),
        }
        if !page.is_empty() {
            push(page.finish());
        }
        operator.drain().into_iter().for_each(|(key, group)| emit(key, group));
        work.measured.note_memory(peak);
        if let Feed::Log(pipeline) | Feed::Delta(pipeline, _) = feed {
            let is_its_own = |(id, _): &(NodeId, u64)| *id != pipeline.nodes[0] || pipeline.not_from_log.is_none();
            work.absorbed.extend(
                pipeline.nodes.iter().copied().zip([rows].into_iter().chain(operator.rows_passed)).filter(is_its_own),
            );
        }
    }

    fn by_server(&self, rows: Source, weight: Scalar, work: &Work, emit: Emit) {
        let (keys, accumulators) = (&self.aggregate.keys, self.accumulators);
        let parts = accumulators.parts.iter().enumerate().map(|(n, (accumulator, argument))| {
            let part = Scalar::builtin(Builtin::Accumulate(accumulator.method), [argument.into(), weight.clone()]);
            (Name::Numbered("part", n), part)
        });
        let spelling = accumulators.has_spellings.then(|| Scalar::builtin(Builtin::Image, keys));
        let groups = Select::of(rows).group_rows_by(keys.iter().map(Scalar::from).chain(spelling));
        let query = groups.select(keys).compute_each(parts).weighted(Scalar::builtin(Builtin::Sum, [&weight]));
        work.inputs.query(&query, &mut |row| {
            let (key, rest) = row.split_at(keys.len());
            let (rows, parts) = rest.split_last().expect("the weights are summed");
            let parts = parts.iter().map(|part| Part::decode(part.bytes().unwrap_or_default()).or_raise()).collect();
            let key = key.iter().map(Value::owned).collect();
            let group = accumulators.group(&key, rows.word().unwrap_or(0), parts);
            emit(key, group);
        });
    }
}
