//! Seeded random cases: a nested query over small tables full of NULLs and duplicates.
//!
//! Every query has one valid result. Wherever a row's position matters, the order covers a key or
//! every column that can reach the output, so that tied rows are interchangeable. No expression
//! can fail, and none shows a numeric's scale.

mod aggregate;
mod expression;
mod from;
mod query;
mod routines;
mod scope;
mod shrink;
mod tables;
mod tape;
mod window;

use fastrand::Rng;

use crate::case::Case;
use scope::{Kind, Named};
pub use shrink::shrink;
use tape::Tape;

/// What determines a random case.
#[derive(Clone, Debug)]
pub struct Recipe {
    seed: u64,
    windows: bool,
    /// Its queries may read the clock, and make times of text.
    has_clock: bool,
    tape: Tape,
}

impl Recipe {
    pub fn new(seed: u64, windows: bool, has_clock: bool) -> Self {
        let tape = Tape::random(seed);
        Self { seed, windows, has_clock, tape }
    }

    /// Builds the case, and keeps the choices made so that they can be shrunk.
    pub fn case(&mut self) -> Case {
        let mut rng = Rng::with_seed(!self.seed);
        let tables = tables::Tables::new(&mut rng);
        let mut generator = Generator {
            tape: self.tape.rewound(),
            windows: self.windows,
            keyed: tables.keyed(),
            named: Vec::new(),
            aliases: 0,
            scans: 0,
            has_clock: self.has_clock,
        };
        let mut case = Case {
            name: format!("random/seed_{}", self.seed),
            setup: tables.setup(&mut rng) + routines::SETUP,
            steps: tables.steps(&mut rng),
            ..Case::default()
        };
        match generator.tape.weighted(&[14, 1, 1, 1]) {
            3 => {
                case.setup += &format!("CREATE VIEW seen WITH (security_barrier) AS {};\n", generator.define("seen", 2))
            }
            1 => case.setup += &format!("CREATE VIEW seen AS {};\n", generator.define("seen", 2)),
            2 => case.queries.push(("upstream".into(), generator.define("upstream", 2))),
            _ => {}
        }
        let depth = 5 - generator.tape.weighted(&[1, 2, 3, 3, 1]);
        case.queries.push(("result".into(), generator.define("result", depth)));
        self.tape = generator.tape;
        case
    }
}

/// Prints a query as it draws it. Each module adds the methods for one part of the grammar.
struct Generator {
    tape: Tape,
    windows: bool,
    /// For each table, whether `id` is its primary key.
    keyed: Vec<bool>,
    /// The views, stream tables and CTEs in scope.
    named: Vec<Named>,
    aliases: usize,
    scans: usize,
    has_clock: bool,
}

impl Generator {
    /// Draws a query, which later ones may read as `name`.
    fn define(&mut self, name: &str, depth: usize) -> String {
        let kinds = self.kinds();
        let query = self.query(&kinds, &[], depth);
        self.named.push(Named { sql: name.into(), kinds, rows: query.rows });
        query.sql
    }

    fn kinds(&mut self) -> Vec<Kind> {
        let count = 1 + self.tape.weighted(&[1, 3, 4, 2]);
        (0..count).map(|_| self.kind()).collect()
    }

    fn kind(&mut self) -> Kind {
        [Kind::Int, Kind::Numeric, Kind::Text][self.tape.weighted(&[4, 1, 1])]
    }

    fn alias(&mut self, prefix: &str) -> String {
        self.aliases += 1;
        format!("{prefix}{}", self.aliases)
    }

    /// Runs `draw` as one part that shrinking may cut, or swap for a like part inside it.
    fn part<T>(&mut self, label: &'static str, draw: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.tape.position();
        let drawn = draw(self);
        self.tape.close_part(label, start);
        drawn
    }

    /// 1 while the query may still grow, else 0: a factor for the weights of nesting choices.
    fn room(&self, depth: usize) -> usize {
        usize::from(depth > 0 && self.scans < 7)
    }
}
