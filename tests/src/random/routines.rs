//! Calls of functions that are written in SQL, the clock, and times that are made of text.

use super::Generator;
use super::scope::{Column, Kind};

/// None is declared immutable.
pub const SETUP: &str = "\
CREATE FUNCTION plus(x bigint, y bigint DEFAULT 1) RETURNS bigint STRICT RETURN coalesce(x, 5) + y;
CREATE FUNCTION either(x anycompatible, y anycompatible) RETURNS anycompatible LANGUAGE sql AS 'SELECT coalesce(x, y)';
CREATE FUNCTION total_of(x bigint) RETURNS numeric LANGUAGE sql STABLE AS 'SELECT sum(n) FROM public.t1 WHERE a = x';
CREATE FUNCTION name_of(x bigint) RETURNS text STRICT BEGIN ATOMIC SELECT s FROM t2 WHERE b = x OR b IS NULL ORDER BY s DESC; END;
CREATE FUNCTION rows_of(x bigint) RETURNS TABLE (c0 bigint, c1 text) LANGUAGE sql AS 'SELECT b, s FROM public.t0 WHERE a = x';
";

/// The clock stands far enough from every bound for no refresh to fall on the other side of it.
const TIMED: [&str; 3] = [
    "(timestamptz '2000-01-01' + # % 5 * interval '50 years' > now())::int",
    "(now() - (timestamptz '2000-01-01' + # % 5 * interval '50 years') < interval '10 years')::int",
    "extract(day FROM ('2024-01-1' || abs(# % 9))::date)::int",
];

impl Generator {
    pub(super) fn routine(&mut self, kind: Kind, scope: &[Column], depth: usize) -> String {
        let argument = self.expression(Kind::Int, scope, depth);
        match (self.tape.below(3), kind) {
            (0, _) => format!("either({}, {})", self.expression(kind, scope, depth), self.constant(kind)),
            (1, Kind::Int) if self.has_clock => self.tape.pick(&TIMED).replace('#', &argument),
            (_, Kind::Int) => format!("plus({argument})"),
            (_, Kind::Numeric) => format!("total_of({argument})"),
            (_, Kind::Text) => format!("name_of({argument})"),
        }
    }
}
