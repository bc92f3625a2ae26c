//! Values as their types print and read them, under the current settings.

use super::datum::DatumLayout;
use super::{lookup, text};
use crate::batch::Value;
use crate::dvm::types::Type;
use pgrx::pg_sys;

/// The value must be of the type. It allocates in the current memory context.
pub fn print(value: &Value, ty: &Type) -> Option<String> {
    // SAFETY: the datum has the layout of the function's type, and the result is NUL-terminated.
    (!value.is_null()).then(|| unsafe {
        let datum = DatumLayout::of(ty).allocate(value);
        text::string(pg_sys::OidOutputFunctionCall(lookup::output_function(ty.oid).into(), datum))
    })
}

/// It allocates in the current memory context.
pub fn parse(words: Option<&str>, ty: &Type) -> Value<'static> {
    let (mut function, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
    // SAFETY: the text is NUL-terminated, and the type's own function makes the datum, which is then copied.
    words.map_or(Value::Null, |words| unsafe {
        pg_sys::getTypeInputInfo(ty.oid.into(), &raw mut function, &raw mut parameter);
        let datum = pg_sys::OidInputFunctionCall(function, text::allocate(words), parameter, ty.modifier);
        DatumLayout::of(ty).read(datum, false).into_owned()
    })
}
