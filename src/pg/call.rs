//! Calls from SQL: their arguments and results.

use super::datum::{DatumLayout, Holder};
use super::{KeyHasher, Packed, boundary, text, type_of};
use crate::batch::{Row, Value};
use crate::dvm::types::Type;
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{self, Datum};
use std::any::Any;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::rc::Rc;

/// Exports each `fn(&Call) -> Output` under the symbol that the extension's script names.
#[macro_export]
macro_rules! sql_functions {
    ($($symbol:ident => $function:expr,)*) => {$(
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $symbol(info: $crate::pg::call::RawCall) -> $crate::pg::call::RawResult {
                let function: fn(&$crate::pg::call::Call) -> $crate::pg::call::Output = $function;
                // SAFETY: the server calls it as the script declares it.
                unsafe { $crate::pg::call::enter(info, function) }
            }

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn convention() -> &'static i32 {
                &1
            }
        };
    )*};
}

/// What the server passes to a function.
pub type RawCall = pg_sys::FunctionCallInfo;
/// What a function returns to the server.
pub type RawResult = Datum;

/// A call of one of our functions from SQL.
pub struct Call<'a>(RawCall, PhantomData<&'a ()>);

/// The variant must suit the function's declaration.
pub enum Output {
    /// For `void`, and for triggers.
    Nothing,
    Null,
    Word(i64),
    Bytes(Vec<u8>),
    /// For a polymorphic result.
    Value(Value<'static>, Rc<Type>),
    Text(String),
    Json(serde_json::Value),
    /// For `RETURNS TABLE` and `SETOF`.
    Rows(Vec<Row>),
    /// The state of an aggregate.
    State(AggregateState),
}

/// The transition state of an aggregate of ours.
pub struct AggregateState(*mut c_void);

/// # Safety
/// `info` is the server's own, and the caller holds nothing that needs dropping.
#[inline]
pub unsafe fn enter(info: RawCall, function: impl FnOnce(&Call) -> Output) -> Datum {
    // SAFETY: see above. `jsonb_in` takes a C string.
    unsafe {
        boundary(|| match function(&Call(info, PhantomData)) {
            Output::Nothing => Datum::null(),
            Output::Null | Output::Value(Value::Null, _) => pgrx::pg_return_null(info),
            Output::Value(value, ty) => DatumLayout::of(&ty).allocate(&value),
            Output::Word(word) => word.into(),
            Output::Bytes(bytes) => DatumLayout::Varlena.allocate(&bytes.into()),
            Output::Text(words) => DatumLayout::Varlena.allocate(&text::value(&words)),
            Output::Json(json) => {
                let words = Some(text::allocate(&json.to_string()).into());
                pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[words]).expect("it is strict")
            }
            Output::Rows(rows) => {
                Call(info, PhantomData).return_rows(|send| rows.iter().for_each(|row| send(row)));
                Datum::null()
            }
            Output::State(state) => state.0.into(),
        })
    }
}

/// Puts `value` where it is dropped with a memory context. It then releases nothing of the server's.
pub(super) unsafe fn tie_to(memory: pg_sys::MemoryContext, value: Box<dyn Any>) -> *mut c_void {
    unsafe extern "C-unwind" fn release(value: *mut c_void) {
        // SAFETY: it was boxed below, and a callback runs once.
        super::IS_ABANDONING.during(true, || drop(unsafe { Box::from_raw(value.cast::<Box<dyn Any>>()) }));
    }
    // SAFETY: the callback lives in the context that runs it.
    unsafe {
        let callback = &mut *pg_sys::MemoryContextAllocZero(memory, size_of::<pg_sys::MemoryContextCallback>())
            .cast::<pg_sys::MemoryContextCallback>();
        callback.func = Some(release);
        callback.arg = Box::into_raw(Box::new(value)).cast();
        pg_sys::MemoryContextRegisterResetCallback(memory, callback);
        callback.arg
    }
}

/// Reads arguments whose types are known only from the call.
pub struct AnyArguments(Vec<(pg_sys::Oid, pg_sys::Oid, DatumLayout)>);

impl AnyArguments {
    pub fn hasher(&self) -> KeyHasher {
        KeyHasher::from_oids(self.0.iter().map(|(oid, collation, _)| (*oid, *collation)))
    }

    pub fn ty(&self, position: usize) -> Rc<Type> {
        type_of(self.0[position].0.to_u32(), -1, self.0[position].1.to_u32())
    }

    #[inline]
    pub fn get<'a>(&self, call: &Call<'a>, position: usize) -> Value<'a> {
        call.argument(position, self.0[position].2)
    }

    pub fn pack(&self, call: &Call, position: usize) -> Packed {
        let (oid, collation, layout) = self.0[position];
        let value = self.get(call, position);
        // SAFETY: the datum is a copy of the argument, which has that type.
        unsafe { Packed::of(oid, collation, layout.allocate(&value), value.is_null()) }
    }

    pub fn all<'a>(&self, call: &Call<'a>) -> Vec<Value<'a>> {
        (0..self.0.len()).map(|position| self.get(call, position)).collect()
    }
}

/// The accessors must suit the function's declaration.
impl<'a> Call<'a> {
    pub(super) fn context(&self) -> *mut pg_sys::Node {
        // SAFETY: the call is in progress.
        unsafe { (*self.0).context }
    }

    #[inline]
    fn argument(&self, position: usize, layout: DatumLayout) -> Value<'a> {
        // SAFETY: the call is in progress, and the script declares the argument with this layout.
        unsafe {
            let argument = (*self.0).args.as_slice((*self.0).nargs as usize)[position];
            layout.read(argument.value, argument.isnull)
        }
    }

    pub fn text(&self, position: usize) -> Option<String> {
        text::of(&self.argument(position, DatumLayout::Varlena))
    }

    pub fn required_text(&self, position: usize, name: &str) -> String {
        self.text(position)
            .unwrap_or_else(|| Error::new(SqlState::NULL_NOT_ALLOWED, format!("{name} cannot be null")).raise())
    }

    pub fn packed(&self, position: usize) -> Option<Packed> {
        self.argument(position, DatumLayout::Varlena).bytes().map(Packed::decode)
    }

    pub fn boolean(&self, position: usize) -> Option<bool> {
        self.argument(position, DatumLayout::Word(1)).word().map(|word| word != 0)
    }

    pub fn integer(&self, position: usize) -> Option<i64> {
        self.argument(position, DatumLayout::Word(4)).word()
    }

    pub fn oid(&self, position: usize) -> super::Oid {
        self.integer(position).unwrap_or(0) as super::Oid
    }

    pub fn bigint(&self, position: usize) -> Option<i64> {
        self.argument(position, DatumLayout::Word(8)).word()
    }

    /// For a set that may not fit in memory. The function then returns `Output::Nothing`.
    pub fn return_rows(&self, each: impl FnOnce(&mut dyn FnMut(&[Value]))) {
        // SAFETY: the server checks that a set is wanted, and `hold` checks each value's layout.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let set = &*(*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let layouts = DatumLayout::all(set.setDesc);
            let mut holders = vec![Holder::default(); layouts.len()];
            each(&mut |row| {
                assert_eq!(row.len(), layouts.len());
                let mut datums: Vec<_> = row
                    .iter()
                    .zip(&layouts)
                    .zip(&mut holders)
                    .map(|((value, layout), holder)| holder.hold(*layout, value))
                    .collect();
                let mut nulls: Vec<_> = row.iter().map(Value::is_null).collect();
                pg_sys::tuplestore_putvalues(set.setResult, set.setDesc, datums.as_mut_ptr(), nulls.as_mut_ptr());
            });
        }
    }

    pub fn any_arguments(&self) -> AnyArguments {
        // SAFETY: the expression that made the call lasts as long as it does.
        unsafe {
            let expression = (*(*self.0).flinfo).fn_expr.cast();
            let function = super::raw_node::cast::<pg_sys::FuncExpr>(expression, pg_sys::NodeTag::T_FuncExpr)
                .expect("it is called from an expression");
            let describe = |argument: *mut pg_sys::Node| {
                let oid = pg_sys::exprType(argument);
                let layout = DatumLayout::new(oid, pg_sys::get_typlen(oid), pg_sys::get_typbyval(oid));
                // An aggregate's arguments are placeholders, which all have the call's collation.
                (oid, pg_sys::exprCollation(argument), layout)
            };
            AnyArguments(super::raw_node::items(function.args).into_iter().map(describe).collect())
        }
    }

    /// Runs `work` with a value that is made at the first call from this place in a query.
    #[inline]
    pub fn with_cached<T: 'static, R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: `fn_extra` is ours, and lasts as long as `fn_mcxt`.
        unsafe {
            let function = &mut *(*self.0).flinfo;
            if function.fn_extra.is_null() {
                function.fn_extra = tie_to(function.fn_mcxt, Box::new(make()));
            }
            work((*function.fn_extra.cast::<Box<dyn Any>>()).downcast_mut().expect("a function caches one type"))
        }
    }

    /// Runs `work` on an aggregate's state, which is its first argument, of type `internal`.
    #[inline]
    pub fn with_state<T: 'static, R>(
        &self,
        make: impl FnOnce() -> T,
        work: impl FnOnce(&mut T) -> R,
    ) -> (AggregateState, R) {
        // SAFETY: only an aggregate can pass the argument, and it passes what was returned before.
        unsafe {
            let state = self.argument(0, DatumLayout::Word(8)).word().map_or_else(
                || {
                    let mut memory = std::ptr::null_mut();
                    assert_ne!(pg_sys::AggCheckCallContext(self.0, &raw mut memory), 0, "it is called by an aggregate");
                    tie_to(memory, Box::new(make()))
                },
                |address| address as *mut c_void,
            );
            (
                AggregateState(state),
                work((*state.cast::<Box<dyn Any>>()).downcast_mut().expect("an aggregate has one type of state")),
            )
        }
    }
}
