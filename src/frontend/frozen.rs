//! `frozen_where`: a condition on a stream table's own columns and the clock.

use super::volatility::{self, Dependence};
use crate::error::{Error, SqlState};
use crate::pg::lock::Lock;
use crate::pg::lookup::{self, Strategy};
use crate::pg::node::{self, Kind, Logic, Node, OpExpr, Var};
use crate::pg::row_test::{RowTest, StoredCondition};
use crate::pg::{self, Oid, Relation, oids, relation};

/// A condition that has been checked.
pub struct Frozen {
    condition: StoredCondition,
    pub reads_clock: bool,
    /// Time alone may make it false again for a row.
    pub may_thaw: bool,
    /// If it holds for all the values of one column up to some bound, that column's position.
    pub bounded_column: Option<usize>,
}

fn refuse(why: &str) -> ! {
    Error::new(SqlState::INVALID_PARAMETER, format!("frozen_where cannot {why}"))
        .hint("Give a condition on the stream table's own columns and the clock, such as \"day < current_date - 30\".")
        .raise()
}

impl Frozen {
    pub fn parse(table: Oid, text: &str) -> Self {
        // These would be replaced by the time at which the text is read.
        if ["'now'", "'today'", "'tomorrow'", "'yesterday'"].iter().any(|word| text.to_lowercase().contains(word)) {
            refuse("name a time in words");
        }
        node::with_memory(|memory| {
            let query =
                pg::catch(|| memory.analyse(&format!("SELECT FROM ONLY {} WHERE {text}", relation::name(table))));
            let query = query.unwrap_or_else(|error| {
                let error = Error { message: format!("invalid frozen_where: {error}"), ..error };
                error.hint("It can read the stream table's own columns. Qualify any name that is not built in.").raise()
            });
            let is_condition = query.is_row_by_row() && query.order_by().is_empty();
            let condition = is_condition
                .then(|| query.join_tree().condition())
                .flatten()
                .unwrap_or_else(|| refuse("be more than a condition"));
            condition.walk(|node, _| (check(node), true).1);
            let position = |var: Var| {
                Relation::open(table, Lock::AccessShare)
                    .attributes()
                    .iter()
                    .position(|column| column.number == var.attribute())
            };
            Self {
                condition: StoredCondition::of(condition),
                reads_clock: volatility::reads_clock(condition),
                may_thaw: !matches!(trend(condition), Some(0..)),
                bounded_column: condition
                    .cast()
                    .and_then(ordering)
                    .filter(|[_, bound]| !bound.contains::<Var>())
                    .and_then(|[column, _]| position(column.cast()?)),
            }
        })
    }

    pub fn test(&self, table: &Relation) -> RowTest {
        RowTest::new(table, &self.condition)
    }
}

fn check(node: Node) {
    match node.kind() {
        Kind::SubLink(_) => refuse("have a subquery"),
        Kind::Var(var) if var.attribute() <= 0 => refuse("read a system column or a whole row"),
        Kind::SQLValueFunction(keyword) if volatility::clock(node).is_none() => {
            refuse(&format!("read {}", keyword.sql()))
        }
        Kind::Unknown(_) => refuse("have this kind of expression"),
        _ => {}
    }
    for function in node.functions() {
        if !matches!(volatility::of(function), Dependence::Nothing | Dependence::Clock) {
            refuse(&format!("call {}", volatility::describe(function)));
        }
    }
}

/// The operands of `<` or `<=`, or those of `>` or `>=` the other way round.
fn ordering(call: OpExpr<'_>) -> Option<[Node<'_>; 2]> {
    let [a, b] = call.operands().try_into().ok()?;
    match lookup::strategy(call.operator(), Node::type_oid(a))? {
        Strategy::Less | Strategy::LessOrEqual => Some([a, b]),
        Strategy::Greater | Strategy::GreaterOrEqual => Some([b, a]),
        Strategy::Equal => None,
    }
}

/// How the value moves as time passes: 1 if it never falls, -1 if it never rises, 0 if it stands still.
/// True is above false.
fn trend(node: Node) -> Option<i8> {
    pg::check_stack_depth();
    let sum = |parts: &[(Node, i8)]| {
        parts.iter().try_fold(0, |sum, (part, sign)| {
            Some(trend(*part)? * sign).filter(|next| sum * next >= 0).map(|next| (sum + next).signum())
        })
    };
    let is_time_of_day = [oids::TIME, oids::TIMETZ].contains(&node.type_oid());
    match node.kind() {
        _ if !volatility::reads_clock(node) => Some(0),
        _ if is_time_of_day => None,
        _ if volatility::clock(node).is_some() => {
            node.children().into_iter().all(|part| !volatility::reads_clock(part)).then_some(1)
        }
        Kind::BoolExpr(logic) => sum(&Vec::from_iter(
            logic.operands().into_iter().map(|part| (part, if logic.operator() == Logic::Not { -1 } else { 1 })),
        )),
        Kind::OpExpr(call) if let Some([lesser, greater]) = ordering(call) => sum(&[(lesser, -1), (greater, 1)]),
        Kind::OpExpr(call) if lookup::is_builtin(call.operator()) => {
            match (&*lookup::operator_name(call.operator()), &call.operands()[..]) {
                ("+", &[a, b]) => sum(&[(a, 1), (b, 1)]),
                ("-", &[a, b]) => sum(&[(a, 1), (b, -1)]),
                _ => None,
            }
        }
        Kind::FuncExpr(call) => {
            let arguments = call.arguments();
            let time = match &*lookup::builtin_name(call.function()) {
                "date" | "timestamp" | "timestamptz" => 0,
                "date_trunc" | "date_bin" | "timezone" => 1,
                _ => return None,
            };
            let is_steady =
                |(position, argument): (usize, &Node)| position == time || !volatility::reads_clock(*argument);
            arguments.iter().enumerate().all(is_steady).then(|| trend(*arguments.get(time)?))?
        }
        _ => None,
    }
}
