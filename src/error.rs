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
    pub const DEADLOCK: Self = Self(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const INVALID_DEFINITION: Self = Self(*b"42P17");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const TOO_COMPLEX: Self = Self(*b"54001");
    pub const WRONG_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const CANCELED: Self = Self(*b"57014");
    pub const INTERNAL: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");

    /// Whether another way of computing the same rows might not have met this error. Cancels, lock
    /// failures and exhausted resources are not of that kind.
    pub fn may_be_avoidable(self) -> bool {
        !matches!(self.class(), b"08" | b"25" | b"40" | b"53" | b"55" | b"57" | b"58")
    }

    /// Whether the error came of another transaction, and so says nothing about ours.
    pub fn is_contention(self) -> bool {
        [Self::LOCK_NOT_AVAILABLE, Self::DEADLOCK, Self::SERIALIZATION_FAILURE].contains(&self)
    }

    pub fn class(&self) -> &[u8] {
        &self.0[..2]
    }
}

/// Who raised an error. Its SQLSTATE cannot tell, since a user's function can raise any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Extension,
    /// A cancel or a timeout.
    Interrupt,
    /// The rest of the server, or a function that it called.
    Server,
}

/// The objects that an error is about, by which applications tell one violation from another.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub data_type: Option<String>,
    pub constraint: Option<String>,
}

/// The parts of a report that few errors have.
#[derive(Clone, Debug, Default)]
pub struct Particulars {
    pub subject: Subject,
    /// The character at fault, counted from one, in `query` or else in the client's statement.
    pub position: i32,
    pub query: Option<String>,
    pub blame: Option<Blame>,
    /// The row of a source that a refresh has failed on, in words.
    pub row: Option<String>,
}

/// The stream table in whose refresh an error arose.
#[derive(Clone, Debug)]
pub struct Blame {
    pub id: i64,
    pub name: String,
    /// The role that asked for the refresh has the rights of the table's owner.
    pub is_for_owner: bool,
}

/// An error, a warning or a notice.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    pub origin: Origin,
    pub particulars: Box<Particulars>,
}

/// Its error is ours, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let (origin, particulars) = Default::default();
        Self { state, message: message.into(), detail: None, hint: None, context: None, origin, particulars }
    }

    /// The text of a NOTICE.
    pub fn remark(message: impl Into<String>) -> Self {
        Self::new(SqlState::SUCCESS, message)
    }

    /// Stored data that disagrees with itself. A recompute repairs it.
    pub fn damaged(what: &str) -> Self {
        Self::new(SqlState::DATA_CORRUPTED, format!("{what} is damaged"))
    }

    /// Whether no query and no data should be able to cause it: a panic, a malformed statement of
    /// ours, damaged state, or an internal error of the server outside any user's function.
    pub fn is_bug(&self) -> bool {
        self.state.class() == b"XX" && (self.origin == Origin::Extension || self.context.is_none())
    }

    /// Whether it comes of the values in some row, and so will come again until they change.
    pub fn is_of_data(&self) -> bool {
        self.state.class() == b"22"
    }

    /// What another role may see of an error whose text only a stream table's owner may. `None` if
    /// all of it may be shown.
    pub fn censored(&self) -> Option<Self> {
        let blame = self.particulars.blame.as_ref().filter(|blame| !blame.is_for_owner)?;
        let message = format!("could not maintain stream table {}", blame.name);
        let mut shown = match (self.origin, &self.particulars.subject.constraint) {
            (Origin::Interrupt, _) => {
                return Some(Self { origin: self.origin, ..Self::new(self.state, &self.message) });
            }
            (_, Some(constraint)) => {
                Self::new(self.state, format!("{message}: it violates constraint \"{constraint}\""))
            }
            (_, None) => Self::new(self.state, message),
        };
        shown.particulars.subject = self.particulars.subject.clone();
        Some(shown.detail("The cause is shown only to its owner, and in the server's log."))
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds a hint unless it has one.
    pub fn or_hint(self, hint: &str) -> Self {
        Self { hint: self.hint.or_else(|| Some(hint.into())), ..self }
    }

    /// Unwinds to the nearest subtransaction or entry point, as the server's own errors do.
    pub fn raise(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

/// Turns a failed `Result` into an error of the server's.
pub trait OrRaise<T> {
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| error.raise())
    }
}
