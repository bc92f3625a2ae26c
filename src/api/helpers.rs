//! The functions that the SQL of refreshes calls.

use crate::batch::Image;
use crate::dvm::accumulators::{Accumulator, Method, Part};
use crate::error::{Error, SqlState};
use crate::host::routines::Routines;
use crate::pg::call::{Call, Output};

pub fn key_hash(call: &Call) -> Output {
    let prepare = || {
        let arguments = call.any_arguments();
        (arguments.hasher(), arguments)
    };
    Output::Word(call.with_cached(prepare, |(hasher, arguments)| hasher.hash(&arguments.all(call))))
}

pub fn image(call: &Call) -> Output {
    Output::Bytes(call.with_cached(|| call.any_arguments(), |arguments| Image::of(&arguments.all(call))))
}

/// The transition function of `accumulate(method, value, weight)`.
pub fn accumulate(call: &Call) -> Output {
    let prepare = || {
        let arguments = call.any_arguments();
        let (method, ty) = (call.integer(1).and_then(|code| Method::ALL.get(code as usize)), arguments.ty(2));
        let method = method
            .filter(|method| method.accepts(&ty))
            .unwrap_or_else(|| Error::new(SqlState::INVALID_PARAMETER, "invalid accumulator").raise());
        (Accumulator::new(*method, &ty, &Routines::default()), arguments)
    };
    call.with_cached(prepare, |(accumulator, arguments)| {
        let add = |part: &mut Part| accumulator.add(part, &arguments.get(call, 2), call.bigint(3).unwrap_or(0));
        Output::State(call.with_state(|| accumulator.empty(), add).0)
    })
}

/// Its final function, which is strict.
pub fn accumulated(call: &Call) -> Output {
    Output::Bytes(call.with_state(|| Part::Count(0), |part: &mut Part| part.encode()).1)
}
