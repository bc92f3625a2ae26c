//! Shows a stream table's plan in `EXPLAIN SELECT pgtrickle.explain_delta_plan(…)`, which would
//! otherwise not run the function at all.

#![allow(unsafe_op_in_unsafe_fn)]

use super::datum::DatumLayout;
use super::{Local, boundary, extension, raw_node, text};
use pgrx::pg_sys::{self, NodeTag, Query};
use std::ptr::null_mut;

static NEXT_HOOK: Local<pg_sys::ExplainOneQuery_hook_type> = Local::new(None);

pub fn install() {
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::ExplainOneQuery_hook, Some(explain)) });
}

/// Whether running the query, but for the call that it selects, can have no effect.
unsafe fn only_reads(query: *mut Query) -> bool {
    let rest = raw_node::copy(query);
    for target in raw_node::each::<pg_sys::TargetEntry>((*rest).targetList) {
        target.expr = (*target.expr.cast::<pg_sys::FuncExpr>()).args.cast();
    }
    let locks_or_writes =
        |query: *mut Query| (*query).commandType != pg_sys::CmdType::CMD_SELECT || !(*query).rowMarks.is_null();
    !raw_node::queries(rest.cast()).into_iter().any(locks_or_writes) && !pg_sys::contain_volatile_functions(rest.cast())
}

/// The result of the query, if all that it selects is a call of the function.
unsafe fn delta_plan(query: *mut Query, parameters: pg_sys::ParamListInfo) -> Option<serde_json::Value> {
    let [target] = raw_node::items::<pg_sys::TargetEntry>((*query).targetList)[..] else { return None };
    let call = raw_node::cast::<pg_sys::FuncExpr>((*target).expr.cast(), NodeTag::T_FuncExpr)?;
    let is_ours = text::string(pg_sys::get_func_name(call.funcid)) == "explain_delta_plan"
        && extension::has_function(call.funcid.to_u32());
    if !is_ours || !only_reads(query) {
        return None;
    }
    let sql = text::string(pg_sys::pg_get_querydef(raw_node::copy(query), false));
    let mut plan = None;
    let mut keep = |value: &crate::batch::Value| {
        let json = pg_sys::OidOutputFunctionCall(pg_sys::F_JSONB_OUT.into(), DatumLayout::Varlena.allocate(value));
        plan = plan.take().or_else(|| serde_json::from_str(&text::string(json)).ok());
    };
    super::spi::run_with_parameters(&sql, parameters, &mut |row| {
        row.iter().filter(|value| !value.is_null()).for_each(&mut keep)
    });
    plan
}

unsafe fn show(plan: &serde_json::Value, state: *mut pg_sys::ExplainState) {
    pg_sys::ExplainOpenGroup(c"Delta Plan".as_ptr(), std::ptr::null(), true, state);
    for (key, label) in [("estimated_cost", c"estimated_cost"), ("original_cost", c"original_cost")] {
        pg_sys::ExplainPropertyFloat(
            label.as_ptr(),
            std::ptr::null(),
            plan[key].as_f64().unwrap_or_default(),
            0,
            state,
        );
    }
    for (key, label) in [("operator_order", c"operator_order"), ("original_order", c"original_order")] {
        let names =
            plan[key].as_array().into_iter().flatten().map(|name| text::allocate(name.as_str().unwrap_or_default()));
        pg_sys::ExplainPropertyList(label.as_ptr(), raw_node::list(names), state);
    }
    pg_sys::ExplainCloseGroup(c"Delta Plan".as_ptr(), std::ptr::null(), true, state);
}

unsafe extern "C-unwind" fn explain(
    query: *mut Query,
    options: i32,
    into: *mut pg_sys::IntoClause,
    state: *mut pg_sys::ExplainState,
    sql: *const std::ffi::c_char,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
) {
    let original = boundary(|| {
        if raw_node::items::<pg_sys::Node>((*query).targetList).len() == 1 { raw_node::copy(query) } else { null_mut() }
    });
    match NEXT_HOOK.get() {
        Some(next) => next(query, options, into, state, sql, parameters, environment),
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        None => {
            boundary(|| pg_sys::standard_ExplainOneQuery(query, options, into, state, sql, parameters, environment))
        }
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        None => boundary(|| {
            let (started, before) = (std::time::Instant::now(), pg_sys::pgBufferUsage);
            let plan = pg_sys::pg_plan_query(query, sql, options, parameters);
            #[cfg(feature = "pg15")]
            let took = pg_sys::instr_time {
                tv_sec: started.elapsed().as_secs() as _,
                tv_nsec: started.elapsed().subsec_nanos().into(),
            };
            #[cfg(feature = "pg16")]
            let took = pg_sys::instr_time { ticks: started.elapsed().as_nanos() as i64 };
            let mut buffers = pg_sys::BufferUsage::default();
            pg_sys::BufferUsageAccumDiff(&raw mut buffers, &raw const pg_sys::pgBufferUsage, &before);
            let buffers = if (*state).buffers { &raw const buffers } else { std::ptr::null() };
            pg_sys::ExplainOnePlan(plan, into, state, sql, parameters, environment, &took, buffers);
        }),
    }
    if !original.is_null() {
        boundary(|| delta_plan(original, parameters).iter().for_each(|plan| show(plan, state)));
    }
}
