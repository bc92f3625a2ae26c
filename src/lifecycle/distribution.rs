//! The coordinator's side of a stream table over Citus's tables: how its query is shared out, and what is
//! made for that.

use super::partials::{self, Partials};
use super::sites;
use crate::catalog::{self, Definition, Mode, Site};
use crate::citus::exchange;
use crate::citus::message::Commit;
use crate::citus::split::{Piece, Splitter};
use crate::citus::tables::{self, Distribution};
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Column;
use crate::error::{Error, OrRaise, Result, SqlState};
use crate::frontend::survey::Survey;
use crate::names::INTERNAL;
use crate::pg::relation::{self, Privilege};
use crate::pg::{self, Oid, extension, session, spi, text, transaction};
use std::collections::BTreeMap;

/// How a query that reads Citus's tables is kept.
pub struct Sharing {
    definition: Definition,
    owner: Oid,
    tables: BTreeMap<Oid, Distribution>,
    /// That of the stream table itself.
    own: Option<Distribution>,
    /// With none, Citus runs the whole query at each refresh.
    pub pieces: Vec<Piece>,
    /// If the workers could keep all its rows: the column to distribute it by, and a table to co-locate it with.
    could_shard: Option<(String, Oid)>,
    /// It has tables of partial results, but no plan could be made over them.
    is_given_up: bool,
    /// The coordinator's own plan has an input that is not captured.
    pub is_always_due: bool,
}

impl Sharing {
    /// `None` if Citus has nothing to do with it.
    pub fn of(definition: &Definition, owner: Oid, survey: &Survey) -> Option<Self> {
        let sources = survey.sources.keys().filter_map(|(oid, _)| Some((*oid, tables::distribution(*oid)?)));
        let (tables, own) = (BTreeMap::from_iter(sources), tables::distribution(definition.result));
        (!tables.is_empty() || own.is_some()).then(|| Self {
            definition: definition.clone(),
            owner,
            tables,
            own,
            pieces: Vec::new(),
            could_shard: None,
            is_given_up: false,
            is_always_due: survey.reads_clock,
        })
    }

    /// Whether the stream table is itself distributed, so that the coordinator has none of its rows.
    pub fn is_in_shards(&self) -> bool {
        self.own.is_some()
    }

    /// Leaves to the workers what they can do, and returns what is left for the coordinator's plan. An error is
    /// why it has none.
    pub fn share_out(
        &mut self,
        tree: &mut OpTree,
        rows: (NodeId, Vec<Column>),
    ) -> std::result::Result<(NodeId, Vec<Column>), String> {
        self.check_tables()?;
        let (root, columns) = tree.union(vec![rows]);
        let (splitter, names) = (Splitter::new(tree, root, &self.tables), super::columns::of(self.definition.result));
        let whole = splitter.whole().filter(|_| self.definition.frozen_where.is_none());
        let keys = whole.into_iter().flat_map(|(group, keys)| {
            let named = columns.iter().zip(&names).filter(|(column, _)| keys.contains(column));
            named.map(move |(_, (name, _))| (group, name.clone()))
        });
        let keys = Vec::from_iter(keys);
        if let Some(own) = &self.own {
            if keys.into_iter().any(|(group, column)| *own == Distribution::Hashed { group, column }) {
                self.pieces = vec![Piece { beside: self.definition.result, ..splitter.into_whole(columns)? }];
            }
            return Err("frozen_where there, or for a query whose rows come of other shards".into());
        }
        if self.definition.mode == Mode::Full {
            return Err("refresh mode FULL".into());
        }
        let (root, pieces) = splitter.into_pieces()?;
        self.could_shard = keys.into_iter().next().map(|(_, name)| (name, pieces[0].0.beside));
        let scans: Vec<_>;
        (self.pieces, scans) = pieces.into_iter().unzip();
        for (number, id) in scans.into_iter().enumerate() {
            let Op::Scan(scan) = &mut tree[id].op else { unreachable!("a piece is read by a scan") };
            let partials = Partials::new(self.definition.id, number, &self.pieces[number]);
            scan.table = partials.described().ok_or("partial results that have yet to be made")?.into();
        }
        Ok((root, columns))
    }

    /// Gives up the pieces if there is no plan to combine them. One that only lacks its tables will have a plan.
    pub fn settle(&mut self, has_plan: bool) {
        if !has_plan && !self.is_in_shards() && self.partials().all(|partials| partials.find().is_some()) {
            self.is_given_up = !std::mem::take(&mut self.pieces).is_empty();
        }
    }

    pub fn reads(&self, table: Oid) -> bool {
        self.tables.contains_key(&table)
    }

    fn check_tables(&self) -> std::result::Result<(), String> {
        for (table, distribution) in &self.tables {
            let name = relation::name(*table);
            if let Distribution::Other(how) = distribution {
                return Err(format!("Citus's table {name}, which {how}"));
            }
            // A part reads the shards themselves, and not through any view.
            if ![Privilege::Select, Privilege::Trigger].iter().all(|right| relation::allows(*table, self.owner, *right))
            {
                return Err(format!("Citus's table {name}, on all of which the owner needs SELECT and TRIGGER"));
            }
        }
        Ok(())
    }

    /// Fails if the stream table is distributed, but its shards cannot be computed each by itself.
    pub fn check_fit(&self, why: impl FnOnce() -> Option<String>) -> Result<()> {
        if !self.is_in_shards() || !self.pieces.is_empty() {
            return Ok(());
        }
        let message = format!("the workers cannot maintain distributed stream table {}", self.definition.name());
        let error = Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).detail(format!(
            "Each of its shards has to follow from the shards beside it, but {}.",
            why().unwrap_or_default()
        ));
        Err(error.hint("Drop the stream table, and create it again."))
    }

    /// The tables that hold the pieces' rows on the coordinator.
    pub fn partials(&self) -> impl Iterator<Item = Partials> {
        let pieces = self.pieces.iter().enumerate().filter(|_| !self.is_in_shards());
        pieces.map(|(number, piece)| Partials::new(self.definition.id, number, piece))
    }

    /// Distributes a new stream table, if the workers can keep all its rows.
    pub fn distribute(&self) {
        let Some((column, beside)) = &self.could_shard else { return };
        let [table, column, beside] =
            [&self.definition.name(), column, &relation::name(*beside)].map(|name| text::literal(name));
        let call = format!("SELECT pg_catalog.create_distributed_table({table}, {column}, colocate_with => {beside})");
        let run = || {
            session::with_safe_path(|| session::with_settings(exchange::ONE_CONNECTION_EACH, || spi::execute(&call)))
        };
        // Citus gives that error no code of its own.
        let with_hint = |error: Error| {
            if error.message.contains("sequential mode") { error.hint(exchange::SEQUENTIAL_HINT) } else { error }
        };
        pg::catch(|| catalog::quietly(run)).map_err(with_hint).or_raise();
        transaction::next_command();
    }

    /// Removes the parts that it no longer has, and makes the tables of partial results. Returns whether it has to be
    /// compiled again. The caller holds the stream table's lock.
    pub fn prepare(&self, commit: Commit) -> bool {
        let (id, known) = (self.definition.id, Site::all(self.definition.id));
        let site = |piece: &Piece| Site {
            table: piece.beside,
            is_in_shard: self.is_in_shards(),
            owner: self.owner,
            stamps: BTreeMap::new(),
        };
        let sites = Vec::from_iter(self.pieces.iter().map(site));
        let is_known = known.into_iter().map(|site| Site { stamps: BTreeMap::new(), ..site }).eq(sites.iter().cloned());
        let has_others = !self.is_given_up && partials::existing(id).count() > self.partials().count();
        let has_tables = !has_others && self.partials().all(|partials| partials.find().is_some());
        if !is_known || !has_tables {
            sites::remove_parts(id, commit);
            Site::store_all(id, &sites);
        }
        if !has_tables {
            partials::drop_all(id);
            self.partials().for_each(|partials| partials.create());
            catalog::Frontier::require_recompute(id, "its partial results were made anew");
            relation::invalidate(self.definition.result);
            transaction::next_command();
        }
        !has_tables
    }
}

/// Citus converts a table by replacing it, and drops the stream tables that rest on it without a word. But it also
/// makes their views anew, which only we and a restore may do. A restored one stays on this node, as ours do.
pub fn around_new_view(schema: &str, name: &str, statement: &mut dyn FnMut()) {
    let is_ours = schema == INTERNAL && catalog::exists() && !extension::is_being_installed();
    if is_ours && !session::is_restoring() {
        Error::new(SqlState::DEPENDENT_OBJECTS, "cannot have Citus convert a stream table, or a table that one reads")
            .detail(format!(
                "It would replace {INTERNAL}.{}, which holds the query of a stream table.",
                text::quoted(name)
            ))
            .hint("Drop the stream table first, and create it again afterwards.")
            .raise();
    }
    session::with_settings(is_ours.then_some(("citus.enable_ddl_propagation", "off")), statement)
}

/// Has the view of a distributed stream table count as reading it, so that `around_new_view` hears of that too.
pub fn watch_for_conversion(Definition { view, result, .. }: &Definition) {
    catalog::maintain(|| {
        spi::execute(&format!(
            "INSERT INTO pg_depend
             SELECT tableoid, oid, 0, 'pg_class'::regclass::oid, {result}::oid, 0, 'a'::\"char\" FROM pg_rewrite WHERE ev_class = {view}
             EXCEPT SELECT * FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = {result}"
        ))
    });
}
