//! The one error type: what a PostgreSQL error report carries.

/// A five-character SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(pub [u8; 5]);

impl SqlState {
    pub const SUCCESS: Self = Self(*b"00000");
    pub const WARNING: Self = Self(*b"01000");
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const OUT_OF_RANGE: Self = Self(*b"22003");
    pub const NULL_NOT_ALLOWED: Self = Self(*b"22004");
    pub const INVALID_PARAMETER: Self = Self(*b"22023");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const EXCLUSION_VIOLATION: Self = Self(*b"23P01");
    pub const READ_ONLY: Self = Self(*b"25006");
    pub const DEPENDENT_OBJECTS: Self = Self(*b"2BP01");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const INVALID_DEFINITION: Self = Self(*b"42P17");
    pub const TOO_COMPLEX: Self = Self(*b"54001");
    pub const WRONG_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const INTERNAL: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");

    /// Whether another way of computing the same rows might not have met this error. Cancels, lock
    /// failures and exhausted resources are not of that kind.
    pub fn may_be_avoidable(self) -> bool {
        !matches!(&self.0[..2], b"08" | b"25" | b"40" | b"53" | b"55" | b"57" | b"58")
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), detail: None, hint: None, context: None }
    }

    /// The text of a NOTICE.
    pub fn remark(message: impl Into<String>) -> Self {
        Self::new(SqlState::SUCCESS, message)
    }

    /// Stored data that disagrees with itself. A recompute repairs it.
    pub fn damaged(what: &str) -> Self {
        Self::new(SqlState::DATA_CORRUPTED, format!("{what} is damaged"))
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Unwinds to the nearest subtransaction or entry point, as the server's own errors do.
    pub fn raise(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| error.raise())
    }
}
