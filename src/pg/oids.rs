//! The OIDs of built-in types and collations.

use super::Oid;
use pgrx::pg_sys;

pub const BOOL: Oid = pg_sys::BOOLOID.to_u32();
pub const VARCHAR: Oid = pg_sys::VARCHAROID.to_u32();
pub const BPCHAR: Oid = pg_sys::BPCHAROID.to_u32();
pub const DATE: Oid = pg_sys::DATEOID.to_u32();
pub const FLOAT8: Oid = pg_sys::FLOAT8OID.to_u32();
pub const FLOAT8_ARRAY: Oid = pg_sys::FLOAT8ARRAYOID.to_u32();
pub const INT2: Oid = pg_sys::INT2OID.to_u32();
pub const INT4: Oid = pg_sys::INT4OID.to_u32();
pub const INT8: Oid = pg_sys::INT8OID.to_u32();
pub const INTERVAL: Oid = pg_sys::INTERVALOID.to_u32();
pub const NAME: Oid = pg_sys::NAMEOID.to_u32();
pub const NUMERIC: Oid = pg_sys::NUMERICOID.to_u32();
pub const POINT: Oid = pg_sys::POINTOID.to_u32();
pub const RECORD: Oid = pg_sys::RECORDOID.to_u32();
pub const RECORD_ARRAY: Oid = pg_sys::RECORDARRAYOID.to_u32();
pub const REGCLASS: Oid = pg_sys::REGCLASSOID.to_u32();
pub const REGCONFIG: Oid = pg_sys::REGCONFIGOID.to_u32();
pub const REGDICTIONARY: Oid = pg_sys::REGDICTIONARYOID.to_u32();
pub const REGTYPE: Oid = pg_sys::REGTYPEOID.to_u32();
pub const TEXT: Oid = pg_sys::TEXTOID.to_u32();
pub const TIME: Oid = pg_sys::TIMEOID.to_u32();
pub const TIMESTAMP: Oid = pg_sys::TIMESTAMPOID.to_u32();
pub const TIMESTAMPTZ: Oid = pg_sys::TIMESTAMPTZOID.to_u32();
pub const TIMETZ: Oid = pg_sys::TIMETZOID.to_u32();
pub const UNKNOWN: Oid = pg_sys::UNKNOWNOID.to_u32();

/// The types whose bytes hold their text as it is.
pub const READABLE: [Oid; 4] = [TEXT, VARCHAR, BPCHAR, pg_sys::JSONBOID.to_u32()];

pub const DEFAULT_COLLATION: Oid = pg_sys::DEFAULT_COLLATION_OID.to_u32();
