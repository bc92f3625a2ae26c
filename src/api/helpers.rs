//! The functions that the SQL of refreshes calls.

use crate::batch::Image;
use crate::dvm::accumulators::{Accumulator, Method, Part};
use crate::error::{Error, SqlState};
use crate::host::routines::Routines;
use crate::pg::call::{Call, Output};
use crate::pg::{lookup, oids};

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

/// Gives its text back, unless that may name a time by the clock.
pub fn steady(call: &Call) -> Output {
    const WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    let prepare = || {
        let arguments = call.any_arguments();
        if !oids::READABLE.contains(&lookup::base_type(arguments.ty(0).oid)) {
            Error::new(SqlState::INVALID_PARAMETER, "the value is not text").raise();
        }
        arguments
    };
    call.with_cached(prepare, |arguments| {
        let text = arguments.get(call, 0).bytes().unwrap_or_default().to_vec();
        // Within an array, a range or a row, these can stand in the middle of a word.
        let bare = Vec::from_iter(text.iter().filter(|byte| !b"\\\"".contains(byte)).map(u8::to_ascii_lowercase));
        if WORDS.iter().any(|word| bare.windows(word.len()).any(|part| part == *word)) {
            Error::new(
                SqlState::INVALID_PARAMETER,
                "a text that is made a time says now, today, tomorrow or yesterday",
            )
            .raise();
        }
        Output::Bytes(text)
    })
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
