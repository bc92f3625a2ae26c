//! What an expression depends on. A kind of node that is not listed here is not trusted.

use super::{Obstacle, Surveyor};
use crate::pg::types::contained_types;
use crate::pg::volatility::{self, Dependence};
use crate::pg::{is_builtin, node, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, SysCacheIdentifier};

/// The ways in which a value can meet text, each of which shows more of its type's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is only held, compared or passed on.
    Held,
    Printed,
    PrintedAsJson,
    /// Text that is no value of the type is an error.
    Parsed,
    /// What values the type has matters, as when other text gives NULL.
    Enumerated,
}

/// The types of the objects that are found through a constant, and printed by their names.
const REFERENCES: [Oid; 2] = [pg_sys::REGCLASSOID, pg_sys::REGTYPEOID];
const TEXT_SEARCH: [Oid; 2] = [pg_sys::REGCONFIGOID, pg_sys::REGDICTIONARYOID];

unsafe fn types_of(expressions: *mut pg_sys::List) -> Vec<Oid> {
    node::items::<Node>(expressions).into_iter().map(|expression| pg_sys::exprType(expression)).collect()
}

/// The functions that an aggregate is made of.
unsafe fn support_functions(aggregate: Oid) -> Vec<Oid> {
    /// From `aggtransfn` to `aggmfinalfn`.
    const ATTRIBUTES: std::ops::RangeInclusive<i16> = 4..=11;
    let cache = SysCacheIdentifier::AGGFNOID as i32;
    let Some(row) = pg_sys::SearchSysCache1(cache, aggregate.into()).as_mut() else { return Vec::new() };
    let all =
        ATTRIBUTES.map(|number| Oid::from(pg_sys::SysCacheGetAttr(cache, row, number, &mut false).value() as u32));
    let functions = all.filter(|function| *function != pg_sys::InvalidOid).collect();
    pg_sys::ReleaseSysCache(row);
    functions
}

/// The defaults of the arguments that a call leaves out.
unsafe fn omitted_arguments(function: Oid, given: *mut pg_sys::List, result: Oid) -> Vec<*mut Node> {
    let row = pg_sys::SearchSysCache1(SysCacheIdentifier::PROCOID as i32, function.into());
    let all = node::items::<Node>(pg_sys::expand_function_arguments(given, false, result, row));
    pg_sys::ReleaseSysCache(row);
    let unnamed = |argument: *mut Node| {
        node::cast::<pg_sys::NamedArgExpr>(argument, NodeTag::T_NamedArgExpr).map_or(argument, |named| named.arg.cast())
    };
    let given: Vec<_> = node::items(given).into_iter().map(unnamed).collect();
    all.into_iter().filter(|argument| !given.contains(argument)).collect()
}

impl Surveyor {
    /// Looks at the node itself, not at those below it.
    pub unsafe fn expression(&mut self, node: *mut Node) {
        use NodeTag::*;
        match node::tag(node) {
            T_List | T_FromExpr | T_JoinExpr | T_RangeTblRef | T_RangeTblFunction | T_TableSampleClause
            | T_TargetEntry | T_CommonTableExpr | T_CTESearchClause | T_CTECycleClause | T_SetOperationStmt
            | T_SortGroupClause | T_CaseWhen => return,
            T_Param | T_SubLink | T_BoolExpr | T_CaseTestExpr | T_ArrayExpr | T_CoalesceExpr | T_MinMaxExpr
            | T_NullTest | T_BooleanTest | T_FieldSelect | T_RelabelType | T_CollateExpr | T_ArrayCoerceExpr
            | T_ConvertRowtypeExpr | T_CoerceToDomain | T_SubscriptingRef | T_NamedArgExpr | T_GroupingFunc => {}
            T_Var => self.variable(&*node.cast()),
            T_Const => self.constant(&*node.cast()),
            T_RowExpr => self.record_fields.extend(types_of((*node.cast::<pg_sys::RowExpr>()).args)),
            T_CaseExpr => self.case(&*node.cast()),
            T_SQLValueFunction => match volatility::clock(node) {
                Some(what) => self.clock(what),
                None => self.note(Obstacle::Unseen(volatility::keyword(&mut *node.cast()))),
            },
            T_OpExpr => self.call(node, types_of((*node.cast::<pg_sys::OpExpr>()).args)),
            T_DistinctExpr | T_NullIfExpr => {
                self.unnamed_equality(node);
                self.call(node, types_of((*node.cast::<pg_sys::OpExpr>()).args));
            }
            T_ScalarArrayOpExpr => self.call(node, types_of((*node.cast::<pg_sys::ScalarArrayOpExpr>()).args)),
            T_RowCompareExpr => {
                let comparison = &*node.cast::<pg_sys::RowCompareExpr>();
                self.call(node, [types_of(comparison.largs), types_of(comparison.rargs)].concat());
            }
            T_FuncExpr => {
                let call = &*node.cast::<pg_sys::FuncExpr>();
                self.call_with_defaults(node, call.funcid, call.args);
            }
            T_WindowFunc => {
                let call = &*node.cast::<pg_sys::WindowFunc>();
                self.call_with_defaults(node, call.winfnoid, call.args);
            }
            T_Aggref => self.call(node, node::oids((*node.cast::<pg_sys::Aggref>()).aggargtypes)),
            T_CoerceViaIO => {
                self.uses(Use::Printed, [pg_sys::exprType((*node.cast::<pg_sys::CoerceViaIO>()).arg.cast())]);
                self.uses(Use::Parsed, [pg_sys::exprType(node)]);
            }
            T_XmlExpr => {
                let xml = &*node.cast::<pg_sys::XmlExpr>();
                self.uses(Use::Printed, [types_of(xml.args), types_of(xml.named_args)].concat());
            }
            // The columns of JSON_TABLE are also expressions of their own.
            T_TableFunc => return self.uses(Use::Parsed, node::oids((*node.cast::<pg_sys::TableFunc>()).coltypes)),
            #[cfg(not(feature = "pg15"))]
            T_JsonValueExpr | T_JsonIsPredicate => return,
            #[cfg(not(feature = "pg15"))]
            T_JsonConstructorExpr => {
                self.uses(Use::PrintedAsJson, types_of((*node.cast::<pg_sys::JsonConstructorExpr>()).args));
            }
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            T_JsonBehavior => return,
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            T_JsonExpr => self.uses(Use::Enumerated, [pg_sys::exprType(node)]),
            other => return self.note(Obstacle::Unseen(format!("an expression of an unknown kind ({other:?})"))),
        }
        let ty = pg_sys::exprType(node);
        self.uses(Use::Held, [ty]);
        self.uses_any_text_search |= TEXT_SEARCH.contains(&pg_sys::getBaseType(ty)) && node::tag(node) != T_Const;
    }

    fn uses(&mut self, how: Use, types: impl IntoIterator<Item = Oid>) {
        self.types.extend(types.into_iter().map(|ty| (how, ty.to_u32())));
    }

    fn clock(&mut self, what: String) {
        self.survey.reads_clock = true;
        if !self.open_defaults.is_empty() {
            self.note(Obstacle::Clock(format!("{what}, as the default of an argument,")));
        }
    }

    /// A whole row may be an anonymous record, whose type does not tell what it holds.
    unsafe fn variable(&mut self, var: &pg_sys::Var) {
        if var.varattno == 0 && var.vartype == pg_sys::RECORDOID {
            let query = self.queries[self.queries.len() - 1 - var.varlevelsup as usize];
            let fields = node::expand(node::range_entry(query, var.varno), var.varno);
            self.record_fields.extend(fields.into_iter().map(|(_, field)| pg_sys::exprType(field)));
        }
    }

    unsafe fn constant(&mut self, value: &pg_sys::Const) {
        let (ty, object) = (pg_sys::getBaseType(value.consttype), value.constvalue.value() as u32);
        if !value.constisnull && TEXT_SEARCH.contains(&ty) {
            self.text_search.insert(object);
        } else if !value.constisnull && REFERENCES.contains(&ty) {
            self.survey.objects.entry(object).or_default();
        }
    }

    unsafe fn case(&mut self, case: &pg_sys::CaseExpr) {
        if !case.arg.is_null() {
            node::each::<pg_sys::CaseWhen>(case.args).iter().for_each(|when| self.unnamed_equality(when.expr.cast()));
        }
    }

    /// Such an `=` is printed with no schema, so a user's would be mistaken for the built-in one.
    unsafe fn unnamed_equality(&mut self, test: *mut Node) {
        if volatility::functions(test).into_iter().any(|function| !is_builtin(function)) {
            self.note(Obstacle::NoRule("IS DISTINCT FROM, NULLIF or CASE with a user-defined equality".into()));
        }
    }

    unsafe fn call_with_defaults(&mut self, call: *mut Node, function: Oid, given: *mut pg_sys::List) {
        let mut arguments = types_of(given);
        // One default can call the function that has it.
        if self.open_defaults.insert(function.to_u32()) {
            for default in omitted_arguments(function, given, pg_sys::exprType(call)) {
                arguments.push(pg_sys::exprType(default));
                self.visit(default, self.owner, 0);
            }
            self.open_defaults.remove(&function.to_u32());
        }
        self.call(call, arguments);
    }

    unsafe fn call(&mut self, call: *mut Node, arguments: Vec<Oid>) {
        let result = pg_sys::exprType(call);
        for function in volatility::functions(call) {
            self.named_functions.insert(function.to_u32());
            for own in [function].into_iter().chain(support_functions(function)) {
                self.function(own, &arguments, result);
            }
        }
        if result == pg_sys::RECORDOID
            && let Some(desc) = pg_sys::get_expr_result_tupdesc(call, true).as_mut()
        {
            self.record_fields.extend(pgrx::PgTupleDesc::from_pg_unchecked(desc).iter().map(|field| field.atttypid));
        }
    }

    unsafe fn function(&mut self, function: Oid, arguments: &[Oid], result: Oid) {
        self.functions.insert(function.to_u32());
        match volatility::of(function) {
            Dependence::Nothing => {}
            Dependence::Prints => self.uses(Use::Printed, arguments.iter().copied()),
            Dependence::PrintsJson => self.uses(Use::PrintedAsJson, arguments.iter().copied()),
            Dependence::Parses => self.uses(Use::Parsed, [result]),
            Dependence::Labels => self.uses(Use::Enumerated, arguments.iter().copied()),
            Dependence::TextSearch => self.uses_default_text_search = true,
            Dependence::Clock => self.clock(volatility::name(function) + "()"),
            Dependence::Today => self.note(reads_today(result)),
            Dependence::Unseen => self.note(Obstacle::Unseen(volatility::describe(function))),
        }
    }

    /// The columns that FROM declares for a function that returns `record`, such as `json_to_record`.
    pub unsafe fn declared_columns(&mut self, function: &pg_sys::RangeTblFunction) {
        let parses =
            volatility::functions(function.funcexpr).into_iter().any(|own| volatility::of(own) == Dependence::Parses);
        self.uses(if parses { Use::Parsed } else { Use::Held }, node::oids(function.funccoltypes));
    }

    /// Extends the use of each type to the types within it, and looks at the functions that convert
    /// those to and from text.
    pub unsafe fn close_types(&mut self) {
        let mut waiting = Vec::from_iter(std::mem::take(&mut self.types));
        while let Some((how, outer)) = waiting.pop() {
            for ty in contained_types(outer.into()) {
                if !self.types.insert((how, ty.to_u32())) {
                    continue;
                }
                if ty == pg_sys::RECORDOID && how <= Use::PrintedAsJson {
                    waiting.extend(self.record_fields.iter().map(|field| (how, field.to_u32())));
                }
                self.conversion(how, ty);
            }
        }
    }

    unsafe fn conversion(&mut self, how: Use, ty: Oid) {
        let (mut function, mut unused) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
        match how {
            Use::Held => return,
            Use::Printed | Use::PrintedAsJson => pg_sys::getTypeOutputInfo(ty, &raw mut function, &mut false),
            Use::Parsed | Use::Enumerated => pg_sys::getTypeInputInfo(ty, &raw mut function, &raw mut unused),
        }
        if how == Use::PrintedAsJson && !is_builtin(ty) {
            let (mut cast, context) = (pg_sys::InvalidOid, pg_sys::CoercionContext::COERCION_EXPLICIT);
            let path = pg_sys::find_coercion_pathway(pg_sys::JSONOID, ty, context, &raw mut cast);
            function = if path == pg_sys::CoercionPathType::COERCION_PATH_FUNC { cast } else { function };
        }
        self.functions.insert(function.to_u32());
        match volatility::of(function) {
            // What an array or a row holds is looked at by itself.
            Dependence::Nothing | Dependence::Prints | Dependence::Parses => {}
            Dependence::Today => self.note(reads_today(ty)),
            _ => self.note(Obstacle::Unseen(format!(
                "a conversion of {} by {}",
                name(ty),
                volatility::describe(function)
            ))),
        }
    }
}

unsafe fn name(ty: Oid) -> String {
    text::string(pg_sys::format_type_be(ty))
}

unsafe fn reads_today(ty: Oid) -> Obstacle {
    Obstacle::Unseen(format!("a conversion to {} that can read the clock", name(ty)))
}
