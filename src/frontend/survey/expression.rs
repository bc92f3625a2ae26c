//! What an expression depends on. A kind of node that is not listed here is not trusted.

use super::{Obstacle, Surveyor};
use crate::frontend::volatility::{self, Dependence};
use crate::pg::node::{Const, FuncExpr, Kind, Node, RangeTblFunction, Var};
use crate::pg::{Oid, lookup, oids, spi, text};

/// The ways in which a value can meet text, each of which shows more of its type's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is only held, compared or passed on.
    Held,
    Printed,
    PrintedAsJson,
    /// Text that is no value of the type is an error.
    Parsed,
    /// The same, from text that is first checked for words such as `now`.
    ParsedOnceChecked,
    /// What values the type has matters, as when other text gives NULL.
    Enumerated,
}

/// The types of the objects that are found through a constant, and printed by their names.
const REFERENCES: [Oid; 2] = [oids::REGCLASS, oids::REGTYPE];
const TEXT_SEARCH: [Oid; 2] = [oids::REGCONFIG, oids::REGDICTIONARY];

fn types_of(expressions: Vec<Node>) -> Vec<Oid> {
    expressions.into_iter().map(Node::type_oid).collect()
}

fn parsing(node: Node) -> Use {
    if volatility::parses_readable(node) { Use::ParsedOnceChecked } else { Use::Parsed }
}

/// The type that a call of `pg_input_is_valid` names by a constant.
fn validated_type(call: FuncExpr) -> Option<Oid> {
    let name = call
        .arguments()
        .get(1)
        .filter(|_| lookup::builtin_name(call.function()) == "pg_input_is_valid")?
        .cast::<Const>()?;
    let found = spi::select(&format!("SELECT to_regtype({})::oid", text::literal(&text::of(&name.value())?)));
    found[0][0].word().map(|oid| oid as Oid)
}

fn reads_today(ty: Oid) -> Obstacle {
    Obstacle::Unseen(format!("a conversion to {} that can read the clock", lookup::type_sql(ty)))
}

impl<'a> Surveyor<'a> {
    /// Looks at the node itself, not at those below it.
    pub fn expression(&mut self, node: Node<'a>) {
        match node.kind() {
            Kind::Query(_) | Kind::List | Kind::Clause | Kind::JsonIsPredicate => return,
            Kind::ArrayCoerceExpr
            | Kind::ArrayExpr(_)
            | Kind::BoolExpr(_)
            | Kind::BooleanTest
            | Kind::CaseExpr(_)
            | Kind::CaseTestExpr
            | Kind::CoalesceExpr(_)
            | Kind::CoerceToDomain
            | Kind::CollateExpr
            | Kind::ConvertRowtypeExpr
            | Kind::FieldSelect(_)
            | Kind::GroupingFunc(_)
            | Kind::MinMaxExpr
            | Kind::NamedArgExpr(_)
            | Kind::NullTest(_)
            | Kind::Param(_)
            | Kind::RelabelType(_)
            | Kind::SubLink(_)
            | Kind::SubscriptingRef(_) => {}
            Kind::Var(var) => self.variable(var),
            Kind::Const(constant) => self.constant(constant),
            Kind::RowExpr(row) => self.record_fields.extend(types_of(row.fields())),

            Kind::SQLValueFunction(keyword) => match volatility::clock(node) {
                Some(what) => self.clock(what),
                None if keyword.is_current_user() && self.depends_on_roles(true) => {}
                None => self.note(Obstacle::Unseen(keyword.sql())),
            },
            Kind::OpExpr(call) => self.call(node, types_of(call.operands())),
            Kind::DistinctExpr(test) => self.call(node, types_of(test.operands())),
            Kind::NullIfExpr(test) => self.call(node, types_of(test.operands())),
            Kind::ScalarArrayOpExpr(call) => self.call(node, types_of(call.operands())),
            Kind::RowCompareExpr(rows) => self.call(node, types_of([rows.left(), rows.right()].concat())),
            Kind::FuncExpr(call) if let Some(ty) = validated_type(call) => {
                // Whether `now` is valid does not depend on when it is.
                self.uses(
                    Use::Enumerated,
                    Some(ty).filter(|ty| volatility::of(lookup::input_function(*ty)) != Dependence::Today),
                );
            }
            Kind::FuncExpr(call) => self.call_with_defaults(node, call.function(), call.arguments()),
            Kind::WindowFunc(call) => self.call_with_defaults(node, call.function(), call.arguments()),
            Kind::Aggref(call) => self.call(node, call.argument_types()),
            Kind::CoerceViaIO(cast) => {
                self.uses(Use::Printed, [cast.value().type_oid()]);
                self.uses(parsing(node), [node.type_oid()]);
            }
            Kind::XmlExpr(xml) => self.uses(Use::Printed, types_of([xml.arguments(), xml.named_arguments()].concat())),
            // The columns of JSON_TABLE are also expressions of their own.
            Kind::TableFunc(table) => return self.uses(Use::Parsed, table.column_types()),
            Kind::JsonConstructorExpr { arguments } => self.uses(Use::PrintedAsJson, types_of(arguments)),
            Kind::JsonExpr => self.uses(Use::Enumerated, [node.type_oid()]),
            Kind::Unknown(tag) => {
                return self.note(Obstacle::Unseen(format!("an expression of an unknown kind ({tag})")));
            }
        }
        let ty = node.type_oid();
        self.uses(Use::Held, [ty]);
        self.uses_any_text_search |= TEXT_SEARCH.contains(&lookup::base_type(ty)) && !node.is::<Const>();
    }

    /// Its body has been surveyed. What that gives is converted to the type of the call, or of its columns.
    pub fn inlined_call(&mut self, call: Node) {
        let body = call.cast().and_then(FuncExpr::body).into_iter().flat_map(|(body, _)| body.targets());
        let results = types_of(body.map(|target| target.value()).collect());
        let wanted = if results.len() == 1 && call.field_types().is_empty() {
            vec![call.type_oid()]
        } else {
            call.field_types()
        };
        for (from, to) in results.into_iter().zip(wanted).filter(|(from, to)| from != to) {
            self.uses(Use::Printed, [from]);
            lookup::cast_function(from, to)
                .into_iter()
                .for_each(|cast| self.function(cast, &[from], (Use::Parsed, to)));
        }
        self.uses(Use::Held, [call.type_oid()]);
    }

    fn uses(&mut self, how: Use, types: impl IntoIterator<Item = Oid>) {
        self.types.extend(types.into_iter().map(|ty| (how, ty)));
    }

    fn clock(&mut self, what: String) {
        self.survey.reads_clock = true;
        if !self.open_defaults.is_empty() {
            self.note(Obstacle::Clock(format!("{what}, as the default of an argument,")));
        }
    }

    /// A whole row may be an anonymous record, whose type does not tell what it holds.
    fn variable(&mut self, var: Var) {
        if var.attribute() == 0 && var.type_oid() == oids::RECORD {
            let query = self.queries[self.queries.len() - 1 - var.levels_up() as usize];
            self.record_fields.extend(query.columns_of(var.entry()).into_iter().map(|(_, field)| field.type_oid()));
        }
    }

    fn constant(&mut self, constant: Const) {
        let ty = lookup::base_type(constant.type_oid());
        let object = || constant.value().word().map(|word| word as Oid);
        if TEXT_SEARCH.contains(&ty) {
            self.text_search.extend(object());
        } else if REFERENCES.contains(&ty)
            && let Some(object) = object()
        {
            self.survey.objects.entry(object).or_default();
        }
    }

    fn call_with_defaults(&mut self, call: Node<'a>, function: Oid, given: Vec<Node>) {
        let mut arguments = types_of(given);
        // One default can call the function that has it.
        if self.open_defaults.insert(function) {
            for default in call.omitted_arguments() {
                arguments.push(default.type_oid());
                let inlined = self.survey.inlined_calls;
                self.visit(default, self.owner, 0);
                if self.survey.inlined_calls > inlined || default.any(|node, _| volatility::parses_time(node)) {
                    self.note(Obstacle::Unseen(format!(
                        "the default of an argument of {}()",
                        lookup::function_name(function)
                    )));
                }
            }
            self.open_defaults.remove(&function);
        }
        self.call(call, arguments);
    }

    fn call(&mut self, call: Node, arguments: Vec<Oid>) {
        let result = call.type_oid();
        for named in call.functions() {
            self.named_functions.insert(named);
            for function in [named].into_iter().chain(lookup::support_functions(named)) {
                self.function(function, &arguments, (parsing(call), result));
            }
        }
        if result == oids::RECORD {
            self.record_fields.extend(call.field_types());
        }
    }

    fn function(&mut self, function: Oid, arguments: &[Oid], (parsing, result): (Use, Oid)) {
        self.functions.insert(function);
        self.check_surroundings(function);
        match volatility::of(function) {
            Dependence::Nothing => {}
            Dependence::Prints => self.uses(Use::Printed, arguments.iter().copied()),
            Dependence::PrintsJson => self.uses(Use::PrintedAsJson, arguments.iter().copied()),
            Dependence::Parses => self.uses(parsing, [result]),
            Dependence::Labels => self.uses(Use::Enumerated, arguments.iter().copied()),
            Dependence::TextSearch => self.uses_default_text_search = true,
            Dependence::Clock => self.clock(lookup::function_name(function) + "()"),
            Dependence::Today => self.note(reads_today(result)),
            Dependence::Unseen if lookup::builtin_name(function) == "pg_has_role" && self.depends_on_roles(false) => {}
            Dependence::Unseen if self.declaration(function).is_unaccent => self.uses_any_text_search = true,
            Dependence::Unseen => self.distrust(function),
        }
    }

    /// The columns that FROM declares for a function that returns `record`, such as `json_to_record`.
    pub fn declared_columns(&mut self, item: RangeTblFunction) {
        let parses = item.call().functions().into_iter().any(|function| volatility::of(function) == Dependence::Parses);
        self.uses(if parses { parsing(item.call()) } else { Use::Held }, item.column_types().iter().map(|ty| ty.oid));
    }

    /// Extends the use of each type to the types within it, and looks at the functions that convert
    /// those to and from text.
    pub fn close_types(&mut self) {
        let mut waiting = Vec::from_iter(std::mem::take(&mut self.types));
        while let Some((how, outer)) = waiting.pop() {
            for ty in lookup::contained_types(outer) {
                if !self.types.insert((how, ty)) {
                    continue;
                }
                if ty == oids::RECORD && how <= Use::PrintedAsJson {
                    waiting.extend(self.record_fields.iter().map(|field| (how, *field)));
                }
                self.conversion(how, ty);
            }
        }
    }

    fn conversion(&mut self, how: Use, ty: Oid) {
        let function = match how {
            Use::Held => return,
            Use::PrintedAsJson
                if !lookup::is_builtin(ty)
                    && let Some(cast) = lookup::cast_to_json(ty) =>
            {
                cast
            }
            Use::Printed | Use::PrintedAsJson => lookup::output_function(ty),
            Use::Parsed | Use::ParsedOnceChecked | Use::Enumerated => lookup::input_function(ty),
        };
        self.functions.insert(function);
        match volatility::of(function) {
            // What an array or a row holds is looked at by itself.
            Dependence::Nothing | Dependence::Prints | Dependence::Parses => {}
            // A time with a zone takes that zone's present offset, whatever the text says.
            Dependence::Today if how == Use::ParsedOnceChecked && ty != oids::TIMETZ => self.survey.parses_times = true,
            Dependence::Today => self.note(reads_today(ty)),
            _ => {
                let what = format!("a conversion of {} by {}", lookup::type_sql(ty), volatility::describe(function));
                self.survey.calls_distrusted = true;
                self.note(Obstacle::Unseen(what));
            }
        }
    }
}
