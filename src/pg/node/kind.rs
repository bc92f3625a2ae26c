//! Tells the kinds of node apart, in the same way on every server version.

use super::*;
use pgrx::pg_sys::NodeTag;

/// What a node is, under the server's name for that. A kind has a handle if its fields can be read.
pub enum Kind<'a> {
    Query(Query<'a>),
    List,
    /// A part of a query or an expression that only holds others, such as a join or a WHEN.
    Clause,
    NamedArgExpr(NamedArgExpr<'a>),
    TableFunc(TableFunc<'a>),

    Aggref(Aggref<'a>),
    ArrayCoerceExpr,
    ArrayExpr(ArrayExpr<'a>),
    BoolExpr(BoolExpr<'a>),
    BooleanTest,
    CaseExpr(CaseExpr<'a>),
    /// The placeholder for the subject of a CASE, or for the value in a conversion.
    CaseTestExpr,
    CoalesceExpr(CoalesceExpr<'a>),
    CoerceToDomain,
    CoerceViaIO(CoerceViaIO<'a>),
    CollateExpr,
    Const(Const<'a>),
    ConvertRowtypeExpr,
    DistinctExpr(DistinctExpr<'a>),
    FieldSelect(FieldSelect<'a>),
    FuncExpr(FuncExpr<'a>),
    GroupingFunc(GroupingFunc<'a>),
    /// JSON_OBJECT, JSON_ARRAYAGG and their kin.
    JsonConstructorExpr {
        arguments: Vec<Node<'a>>,
    },
    /// JSON_VALUE, JSON_QUERY or JSON_EXISTS.
    JsonExpr,
    JsonIsPredicate,
    MinMaxExpr,
    NullIfExpr(NullIfExpr<'a>),
    NullTest(NullTest<'a>),
    OpExpr(OpExpr<'a>),
    Param(Param<'a>),
    RelabelType(RelabelType<'a>),
    RowCompareExpr(RowCompareExpr<'a>),
    RowExpr(RowExpr<'a>),
    SQLValueFunction(SQLValueFunction<'a>),
    ScalarArrayOpExpr(ScalarArrayOpExpr<'a>),
    SubLink(SubLink<'a>),
    SubscriptingRef(SubscriptingRef<'a>),
    Var(Var<'a>),
    WindowFunc(WindowFunc<'a>),
    XmlExpr(XmlExpr<'a>),

    /// Any other, with the name of its tag.
    Unknown(String),
}

impl<'a> Node<'a> {
    fn known<H: Handle<'a>>(self) -> H {
        self.cast().expect("it has the handle's tag")
    }

    pub fn kind(self) -> Kind<'a> {
        use NodeTag::*;
        match self.tag() {
            T_Query => Kind::Query(self.known()),
            T_List => Kind::List,
            T_FromExpr | T_JoinExpr | T_RangeTblRef | T_RangeTblFunction | T_TableSampleClause | T_TargetEntry
            | T_CommonTableExpr | T_CTESearchClause | T_CTECycleClause | T_SetOperationStmt | T_SortGroupClause
            | T_CaseWhen => Kind::Clause,
            T_NamedArgExpr => Kind::NamedArgExpr(self.known()),
            T_TableFunc => Kind::TableFunc(self.known()),
            T_Aggref => Kind::Aggref(self.known()),
            T_ArrayCoerceExpr => Kind::ArrayCoerceExpr,
            T_ArrayExpr => Kind::ArrayExpr(self.known()),
            T_BoolExpr => Kind::BoolExpr(self.known()),
            T_BooleanTest => Kind::BooleanTest,
            T_CaseExpr => Kind::CaseExpr(self.known()),
            T_CaseTestExpr => Kind::CaseTestExpr,
            T_CoalesceExpr => Kind::CoalesceExpr(self.known()),
            T_CoerceToDomain => Kind::CoerceToDomain,
            T_CoerceViaIO => Kind::CoerceViaIO(self.known()),
            T_CollateExpr => Kind::CollateExpr,
            T_Const => Kind::Const(self.known()),
            T_ConvertRowtypeExpr => Kind::ConvertRowtypeExpr,
            T_DistinctExpr => Kind::DistinctExpr(self.known()),
            T_FieldSelect => Kind::FieldSelect(self.known()),
            T_FuncExpr => Kind::FuncExpr(self.known()),
            T_GroupingFunc => Kind::GroupingFunc(self.known()),
            T_MinMaxExpr => Kind::MinMaxExpr,
            T_NullIfExpr => Kind::NullIfExpr(self.known()),
            T_NullTest => Kind::NullTest(self.known()),
            T_OpExpr => Kind::OpExpr(self.known()),
            T_Param => Kind::Param(self.known()),
            T_RelabelType => Kind::RelabelType(self.known()),
            T_RowCompareExpr => Kind::RowCompareExpr(self.known()),
            T_RowExpr => Kind::RowExpr(self.known()),
            T_SQLValueFunction => Kind::SQLValueFunction(self.known()),
            T_ScalarArrayOpExpr => Kind::ScalarArrayOpExpr(self.known()),
            T_SubLink => Kind::SubLink(self.known()),
            T_SubscriptingRef => Kind::SubscriptingRef(self.known()),
            T_Var => Kind::Var(self.known()),
            T_WindowFunc => Kind::WindowFunc(self.known()),
            T_XmlExpr => Kind::XmlExpr(self.known()),
            other => self.json_kind().unwrap_or_else(|| Kind::Unknown(format!("{other:?}"))),
        }
    }

    /// Whether it has a value, and so may stand wherever another of its type may.
    pub(super) fn is_expression(self) -> bool {
        !matches!(
            self.kind(),
            Kind::Query(_) | Kind::List | Kind::Clause | Kind::NamedArgExpr(_) | Kind::TableFunc(_) | Kind::Unknown(_)
        )
    }
}
