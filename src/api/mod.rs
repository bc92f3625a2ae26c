//! The entry points from SQL: they parse arguments, check rights, and call inward.

mod advice;
mod arguments;
mod cells;
mod define;
mod deploy;
mod explain;
mod health;
mod helpers;
mod metrics;
mod observed;
mod packed;
mod sources;
mod status;
mod subscriptions;
mod upgrade;

use crate::catalog::{self, Definition};
use crate::error::{Error, SqlState};
use crate::lifecycle::successor::Deployment;
use crate::lifecycle::{chunks, ddl, distribution, dropping, guard, partitions, redefine, restore, retyping, sites};
use crate::pg::call::{Call, Output};
use crate::pg::hooks::{self, Event};
use crate::pg::relation::{self, Privilege};
use crate::pg::utility::Handlers;
use crate::pg::{self, query, session, text};
use crate::{capture, citus, parallel_worker, refresh, settings, sql_functions};

sql_functions! {
    pgt_create => |call| define::create(call, define::IfExists::Fail),
    pgt_create_if_not_exists => |call| define::create(call, define::IfExists::Keep),
    pgt_create_or_replace => |call| define::create(call, define::IfExists::Replace),
    pgt_alter => define::alter,
    pgt_deploy => deploy::step,
    pgt_pause => |call| define::set_status(call, "SUSPENDED"),
    pgt_resume => |call| define::set_status(call, "ACTIVE"),
    pgt_repair => define::repair,
    pgt_drop => |call| (dropping::drop(&owned(call), call.boolean(1).unwrap_or(false)), Output::Nothing).1,
    pgt_refresh => |call| refresh::by_hand(maintainable(call).id, |_, _| Output::Nothing),
    pgt_verify => |call| Output::Word(refresh::inspect::verify(owned(call).id)),
    pgt_status => status::status,
    pgt_history => status::history,
    pgt_current_query => status::current_query,
    pgt_timeline => status::timeline,
    pgt_statistics => status::statistics,
    pgt_list_sources => sources::list,
    pgt_dependency_tree => sources::tree,
    pgt_buffer_sizes => sources::buffer_sizes,
    pgt_validate => advice::validate,
    pgt_subscribe => subscriptions::subscribe,
    pgt_unsubscribe => subscriptions::unsubscribe,
    pgt_subscriptions => subscriptions::list,
    pgt_metrics => metrics::metrics,
    pgt_health_check => health::health_check,
    pgt_scheduler_stats => health::scheduler_stats,
    pgt_restored => |_| (restore::adopt_rows(), Output::Nothing).1,
    pgt_definition => |_| Output::Nothing,
    pgt_part => part,
    pgt_upgrade => upgrade::upgrade,
    pgt_written_row => |_| Output::Word(0),
    pgt_written_row_subscript => |_| Output::Word(pg::written_row::routines()),
    pgt_protect => |call| (catalog::protect(&call.firing()), Output::Nothing).1,
    pgt_explain_by_id => explain::by_id,
    pgt_explain_by_name => explain::by_name,
    pgt_explain_tree => explain::tree,
    pgt_capture => |call| (capture::fire(&call.firing()), Output::Nothing).1,
    pgt_guard => |call| (guard::fire(&call.firing()), Output::Nothing).1,
    pgt_follow_ddl => |call| (ddl::follow(call.event().as_deref()), Output::Nothing).1,
    pgt_key_hash => helpers::key_hash,
    pgt_image => helpers::image,
    pgt_steady => helpers::steady,
    pgt_pack => packed::pack,
    pgt_unpack => |call| packed::unpack(call, 0, 1),
    pgt_unpack_field => |call| packed::unpack(call, call.integer(1).unwrap_or(0) as usize, 2),
    pgt_packed_in => packed::input,
    pgt_packed_analyze => |_| Output::Word(false.into()),
    pgt_packed_compare => |call| Output::Word(packed::compare(call) as i64),
    pgt_packed_lt => |call| Output::Word(packed::compare(call).is_lt().into()),
    pgt_packed_le => |call| Output::Word(packed::compare(call).is_le().into()),
    pgt_packed_eq => |call| Output::Word(packed::compare(call).is_eq().into()),
    pgt_packed_ge => |call| Output::Word(packed::compare(call).is_ge().into()),
    pgt_packed_gt => |call| Output::Word(packed::compare(call).is_gt().into()),
    pgt_packed_hash => |call| Output::Word((packed::hash(call) as i32).into()),
    pgt_packed_hash_extended => |call| Output::Word(packed::hash(call) ^ call.bigint(1).unwrap_or(0)),
    pgt_accumulate => helpers::accumulate,
    pgt_accumulated => helpers::accumulated,
}

parallel_worker!(pgt_fan_out_worker => crate::host::fan_out::work);

crate::on_load!(load);

fn load() {
    settings::define(refresh::fresh::on_turning_on);
    hooks::install(on_event);
    let has_citus = citus::tables::detect();
    pg::utility::install(Handlers {
        before_drop: dropping::before_drop,
        after_new_trigger: restore::adopt,
        before_departure: partitions::before_departure,
        around_retyping: retyping::around,
        after_alter: has_citus.then_some(sites::after_alter),
        around_new_view: has_citus.then_some(distribution::around_new_view),
        reads_fresh: || settings::FRESH_READS.get(),
    });
    crate::interrupts::install(pg::check_for_interrupts);
    redefine::install(|id| refresh::by_hand(id, |_, _| ()));
    pg::explain::install();
    capture::install();
    chunks::install();
    refresh::immediate::install();
    if has_citus {
        pg::planner::install(pg::planner::Handlers {
            called_once: citus::exchange::FUNCTION,
            wants_tables: refresh::fresh::is_wanted,
            table: refresh::fresh::refuse_shards,
        });
    }
    crate::scheduler::init();
}

fn on_event(event: Event) {
    catalog::on_event(event);
    refresh::immediate::on_event(event);
    capture::on_event(event);
}

fn part(call: &Call) -> Output {
    call.return_rows(|send| {
        refresh::part::answer(call.oid(0), &call.required_text(1, "request"), &mut |answer| {
            send(&[text::value(&serde_json::to_string(&answer).expect("it can be written"))])
        })
    });
    Output::Nothing
}

/// The stream table that the first argument names.
fn named(call: &Call) -> Definition {
    let name = call.required_text(0, "name");
    let hint = "pgtrickle.pgt_stream_tables lists the stream tables.";
    let Some(oid) = query::resolve(&name) else {
        Error::new(SqlState::UNDEFINED_TABLE, format!("stream table \"{name}\" does not exist")).hint(hint).raise()
    };
    Definition::of_result(oid).unwrap_or_else(|| {
        Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" is not a stream table")).hint(hint).raise()
    })
}

fn is_owner(definition: &Definition) -> bool {
    relation::owner(definition.result).is_some_and(session::acts_as)
}

fn require_owner(definition: Definition) -> Definition {
    if !is_owner(&definition) {
        Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("must be owner of stream table {}", definition.name()))
            .raise();
    }
    definition
}

fn owned(call: &Call) -> Definition {
    require_owner(named(call))
}

fn maintainable(call: &Call) -> Definition {
    let definition = named(call);
    if relation::allows_maintenance(definition.result, session::user()) {
        definition
    } else {
        require_owner(definition)
    }
}

fn visible(call: &Call) -> Definition {
    let definition = named(call);
    if !is_visible(&definition) {
        Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied for stream table {}", definition.name()),
        )
        .raise();
    }
    definition
}

/// Whether the current role may see how the stream table is doing. Only its owner sees messages,
/// which can quote data.
fn is_visible(definition: &Definition) -> bool {
    let may_read = || relation::allows(definition.result, session::user(), Privilege::Select);
    (is_owner(definition) || session::is_monitor() || may_read()) && Deployment::of_successor(definition).is_none()
}
