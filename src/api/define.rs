//! Creates and alters stream tables.

use super::arguments::Arguments;
use super::{advice, owned, require_owner};
use crate::capture;
use crate::catalog::{self, Build, Definition, Failures, Frontier, Mode};
use crate::citus::exchange;
use crate::citus::message::Commit;
use crate::dvm::state::Churn;
use crate::error::{Error, OrRaise, SqlState};
use crate::frontend::survey::Obstacle;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::distribution::Sharing;
use crate::lifecycle::{columns, frozen_rows, late_binding, make_way, redefine, settings, sites, storage, upstream};
use crate::names::{identifier, list};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Oid, Snapshot, query, relation, session, spi, text, transaction};
use crate::refresh;

use std::rc::Rc;

const LOADED_FILLFACTOR: u8 = 82;

/// What creation does if the stream table is there already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// The arguments of a call that creates a stream table.
pub struct Request {
    pub schema: String,
    pub table: String,
    pub sql: String,
    pub options: Arguments,
}

impl Request {
    /// `initialize` is the position of that argument, if the call has it.
    pub fn of(call: &Call, initialize: Option<usize>) -> Self {
        transaction::require_writable("create_stream_table()");
        catalog::check_version().or_raise();
        let (name, sql, rest) =
            (call.required_text(0, "name"), call.required_text(1, "query"), initialize.unwrap_or(3) + 1);
        let options = Arguments {
            schedule: call.text(2).or(Some("manual".into())),
            mode: call.text(3),
            status: None,
            diamond_consistency: call.text(rest),
            frozen_where: call.text(rest + 1),
            late_binding: call.boolean(rest + 2),
        };
        let Some((schema, table)) = query::place_of_new(&name) else {
            Error::new(SqlState::FEATURE_NOT_SUPPORTED, "a stream table cannot be temporary")
                .hint("Name an ordinary schema.")
                .raise()
        };
        Self { schema, table, sql, options }
    }

    pub fn name(&self) -> String {
        format!("{}.{}", text::quoted(&self.schema), text::quoted(&self.table))
    }

    /// The stream table of that name. Fails if another relation has it.
    pub fn existing(&self) -> Option<Definition> {
        relation::find(&self.schema, &self.table)
            .map(|oid| Definition::of_result(oid).unwrap_or_else(|| self.refuse_name()))
    }

    fn refuse_name(&self) -> ! {
        let error = Error::new(SqlState::DUPLICATE_TABLE, format!("relation {} already exists", self.name()));
        error.hint("Choose another name, or replace a stream table with create_or_replace_stream_table().").raise()
    }
}

pub fn create(call: &Call, if_exists: IfExists) -> Output {
    let (request, initialize) = (Request::of(call, Some(4)), call.boolean(4).unwrap_or(true));
    match (request.existing(), if_exists) {
        (None, _) => drop(create_new(&request, &request.options, initialize)),
        (Some(existing), IfExists::Keep) => {
            pg::notice(Error::remark(format!("stream table {} already exists, skipping", existing.name())))
        }
        (Some(existing), IfExists::Replace) => {
            change(require_owner(existing), Some(request.sql), &request.options, initialize)
        }
        (Some(_), IfExists::Fail) => request.refuse_name(),
    }
    Output::Nothing
}

/// A definition with the default options, and as yet no table.
pub fn blank(sql: &str) -> Definition {
    Definition { settings: settings::of_session(), ..Definition::blank(sql) }
}

/// Puts a new stream table, which has its table and its view, in the catalog.
pub fn enter(definition: &mut Definition) {
    definition.id = Definition::next_id();
    definition.store();
    Frontier::require_recompute(definition.id, "it is being filled for the first time");
    capture::note_catalog_change();
}

pub fn fillfactor(compiled: &Compiled) -> u8 {
    let is_grouped = compiled.plan.as_ref().is_ok_and(|plan| plan.churn() == Churn::Groups);
    let rows = || compiled.as_owner(|| compiled.estimated_rows());
    if is_grouped { Churn::Groups } else { Churn::Scattered }.fillfactor(rows)
}

pub fn set_fillfactor(table: Oid, percent: u8) {
    let alter = || spi::execute(&format!("ALTER TABLE {} SET (fillfactor = {percent})", relation::name(table)));
    catalog::quietly(|| session::with_settings(exchange::ONE_CONNECTION_EACH, alter));
}

pub fn create_new(Request { schema, table, sql, .. }: &Request, options: &Arguments, initialize: bool) -> Definition {
    let (mut definition, name) = (blank(sql), format!("{}.{}", identifier(schema), identifier(table)));
    options.apply(&mut definition);
    query::analyse(sql, |query| {
        let columns = list(redefine::checked_columns(&query).iter().map(columns::declaration));
        catalog::quietly(|| {
            spi::execute(&format!("CREATE TABLE {name} ({columns}); ALTER TABLE {name} REPLICA IDENTITY FULL"))
        });
        definition.result = relation::find(schema, table).expect("the table was just made");
        definition.view = redefine::store_view(query, table, definition.result);
    });
    enter(&mut definition);
    distribute(&definition);
    let percent = fillfactor(&accept(&definition));
    // The server prunes a page at each visit once it is over its fillfactor, so the fill stays below that.
    set_fillfactor(definition.result, percent.min(LOADED_FILLFACTOR));
    settle(&definition, initialize || definition.mode == Mode::Immediate);
    set_fillfactor(definition.result, percent);
    definition
}

/// Leaves a new stream table's rows to Citus's workers, if they can keep them.
fn distribute(definition: &Definition) {
    let compiled = Compiled::get(definition.id, Lock::RowExclusive);
    compiled.sharing.iter().filter(|_| definition.mode != Mode::Immediate).for_each(Sharing::distribute);
}

/// Refuses a query that the mode cannot take, and says what a refresh will cost.
fn accept(definition: &Definition) -> Rc<Compiled> {
    accept_as(definition, &definition.name(), definition.mode)
}

/// The same for the name and the mode that it is going to have.
pub fn accept_as(definition: &Definition, name: &str, mode: Mode) -> Rc<Compiled> {
    let compiled = storage::shared_out(definition.id);
    compiled.check_distribution().or_raise();
    upstream::check_no_cycle(definition.id, &compiled);
    let refuse = |why: Option<String>, hint: &str| {
        if let Some(why) = why {
            Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("stream table {name} cannot be {}: {why}", mode.name()),
            )
            .hint(hint)
            .raise();
        }
    };
    if let (Some(source), Mode::Differential | Mode::Immediate) = (compiled.uncapturable, mode) {
        let error = Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied to capture changes of {}", relation::name(source)),
        );
        error.hint("The stream table's owner needs the TRIGGER privilege on it.").raise();
    }
    match (&compiled.plan, mode) {
        (_, Mode::Immediate) => refuse(compiled.why_not_immediate(), "Use refresh mode AUTO, with a schedule."),
        (Err(Obstacle::Unseen(_)), Mode::Differential) => {
            refuse(compiled.why_recomputed(), "Use refresh mode AUTO, which recomputes such a query.")
        }
        (Err(Obstacle::Clock(_)), Mode::Differential) => {
            refuse(
                compiled.why_recomputed(),
                "Give the function that argument, as in \"f(x, now())\", or use refresh mode AUTO.",
            );
        }
        _ => {}
    }
    if mode != Mode::Full {
        advice::on_cost(&compiled, Some(name)).into_iter().for_each(pg::notice);
    }
    advice::on_policies(&compiled, Some(name)).into_iter().for_each(pg::notice);
    // Its owner has now chosen to have it refreshed under whichever policies there are.
    if let Some(built) = Build::find(definition.id) {
        Build { under_policy: compiled.build.under_policy, ..built }.store(definition.id);
    }
    compiled
}

/// Sets up capture and state, and fills the table if asked to.
fn settle(definition: &Definition, fill: bool) {
    capture::note_catalog_change();
    if definition.schedule.as_ref().is_some_and(|schedule| schedule != "manual") && !crate::settings::is_preloaded() {
        let warning = Error::new(
            SqlState::WARNING,
            format!("the schedule of {} will not run, since pg_trickle is not preloaded", definition.name()),
        );
        pg::warning(warning.hint("Add pg_trickle to shared_preload_libraries and restart, or refresh it by hand."));
    }
    if fill {
        return refresh::by_hand(definition.id, |_, _| ());
    }
    Definition::lock(definition.id);
    storage::prepare(&Compiled::get(definition.id, Lock::RowExclusive));
}

pub fn alter(call: &Call) -> Output {
    transaction::require_writable("alter_stream_table()");
    catalog::check_version().or_raise();
    let options = Arguments {
        schedule: call.text(2),
        mode: call.text(3),
        status: call.text(4),
        diamond_consistency: call.text(5),
        frozen_where: call.text(6),
        late_binding: call.boolean(7),
    };
    change(owned(call), call.text(1), &options, true);
    Output::Nothing
}

pub fn set_status(call: &Call, status: &str) -> Output {
    transaction::require_writable("a change of a stream table's status");
    change(owned(call), None, &Arguments { status: Some(status.into()), ..Arguments::default() }, true);
    Output::Nothing
}

/// Takes no lock if nothing changes, as in most runs of a deployment.
pub fn change(found: Definition, sql: Option<String>, options: &Arguments, fill: bool) {
    catalog::check_version().or_raise();
    let found = if sql.is_some() { late_binding::bound_now(found) } else { found };
    let new_query = sql.as_ref().filter(|sql| !has_query(&found, sql));
    let (mut definition, was_immediate) = (found.clone(), found.is_immediate());
    options.apply(&mut definition);
    definition.query = sql.clone().unwrap_or(definition.query);
    if new_query.is_none() && definition == found {
        return;
    }
    frozen_rows::check_logged(&definition);
    // The rows that a new condition freezes are to be those of the new query.
    if let Some(condition) = definition
        .frozen_where
        .as_ref()
        .filter(|_| new_query.is_some() && definition.frozen_where != found.frozen_where)
    {
        let meanwhile = (frozen_rows::count(&found) == 0).then(String::new);
        change(found.clone(), sql, &Arguments { frozen_where: meanwhile, ..options.clone() }, true);
        let replaced = Definition::get(found.id);
        frozen_rows::check_covered(&replaced, condition);
        return change(replaced, None, options, fill);
    }
    // The text has just been found to mean its query in this session.
    if definition.query != found.query || sql.is_some() && definition.is_late_binding {
        definition.settings = settings::of_session();
    }
    if new_query.is_some() {
        make_way::stop_with_downstream(&found)
    } else {
        make_way::stop_refreshes(&[found.id].into())
    }
    // Writers must learn at once whether it is theirs to maintain, and how.
    let is_refrozen = definition.frozen_where != found.frozen_where;
    let concerns_writers =
        definition.is_immediate() != was_immediate || was_immediate && (new_query.is_some() || is_refrozen);
    let readers = if concerns_writers { catalog::Reader::of(found.id, &Snapshot::latest()) } else { Vec::new() };
    let own_lock = (found.result, if new_query.is_some() { Lock::AccessExclusive } else { Lock::RowExclusive });
    lock::relations(&Vec::from_iter(
        readers.iter().map(|reader| (reader.relation, Lock::ShareRowExclusive)).chain([own_lock]),
    ));
    readers.iter().for_each(|reader| relation::invalidate(reader.relation));
    Definition::lock(found.id);
    let latest = require_owner(Definition::get(found.id));
    if latest != found {
        return change(latest, sql, options, fill);
    }
    // Rows are to freeze as they should be now, and not as the last refresh has left them.
    if is_refrozen && definition.frozen_where.is_some() {
        redefine::then_refill(|| redefine::refill(found.id));
    }
    redefine::then_refill(|| {
        new_query
            .into_iter()
            .for_each(|sql| query::analyse(sql, |query| redefine::replace_query(&mut definition, query)));
        definition.store();
        Failures::lift_holds(found.id);
        capture::note_catalog_change();
        if is_refrozen {
            Frontier::require_recompute(found.id, "frozen_where was changed");
        }
        let is_redefined = new_query.is_some() || is_refrozen;
        if is_redefined || definition.mode != found.mode || definition.is_immediate() && !was_immediate {
            accept(&definition);
            settle(&definition, is_redefined && fill || definition.is_immediate());
        }
    });
}

/// Whether the text means, in this session, the query that the stream table already has.
pub fn has_query(definition: &Definition, sql: &str) -> bool {
    settings::are_those_of_session(definition) && redefine::means_its_query(definition, sql)
}

/// Makes its capture, its states and its index anew, and recomputes.
pub fn repair(call: &Call) -> Output {
    transaction::require_writable("repair_stream_table()");
    let definition = owned(call);
    make_way::stop_refreshes(&[definition.id].into());
    // Its index is built again. A writer that is waiting for its turn holds the table, and a source.
    let readers =
        catalog::Reader::of(definition.id, &Snapshot::latest()).into_iter().filter(|_| definition.is_immediate());
    let tables = readers.map(|reader| reader.relation).chain([definition.result]);
    lock::relations(&Vec::from_iter(tables.map(|table| (table, Lock::ShareRowExclusive))));
    // No plan that a backend has kept is to be trusted.
    relation::invalidate(definition.result);
    transaction::next_command();
    let compiled = Compiled::get(definition.id, Lock::RowExclusive);
    Definition::lock(definition.id);
    sites::remove_parts(definition.id, Commit::Together);
    storage::repair(&compiled);
    refresh::by_hand(definition.id, |_, _| Output::Nothing)
}
