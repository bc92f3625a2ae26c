//! The nodes of expressions, under the server's names for them.

use super::handle::{Field, handles, plain_fields};
use super::{Handle, Memory, Node, Query, SortGroupClause, TargetEntry};
use crate::batch::Value;
use crate::pg::datum::DatumLayout;
use crate::pg::{Oid, oids};
use pgrx::pg_sys;

/// The operator of a [`BoolExpr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    And,
    Or,
    Not,
}

/// How a [`SubLink`] makes a value of its subquery's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubLinkKind {
    Exists,
    All,
    Any,
    RowCompare,
    Scalar,
    Array,
    /// It is the body of the function whose last argument it is.
    Body,
    Other,
}

plain_fields! {
    pg_sys::BoolExprType::Type => Logic: |raw| match raw {
        pg_sys::BoolExprType::AND_EXPR => Self::And,
        pg_sys::BoolExprType::OR_EXPR => Self::Or,
        _ => Self::Not,
    };
    pg_sys::SubLinkType::Type => SubLinkKind: |raw| match raw {
        pg_sys::SubLinkType::EXISTS_SUBLINK => Self::Exists,
        pg_sys::SubLinkType::ALL_SUBLINK => Self::All,
        pg_sys::SubLinkType::ANY_SUBLINK => Self::Any,
        pg_sys::SubLinkType::ROWCOMPARE_SUBLINK => Self::RowCompare,
        pg_sys::SubLinkType::EXPR_SUBLINK => Self::Scalar,
        pg_sys::SubLinkType::ARRAY_SUBLINK => Self::Array,
        pg_sys::SubLinkType::MULTIEXPR_SUBLINK => Self::Body,
        _ => Self::Other,
    };
}

handles! {
    /// A reference to a column, or to a whole row.
    Var(T_Var) {
        /// The index of its entry in the range table.
        pub entry: i32 = varno,
        /// Zero stands for the whole row.
        pub attribute: i16 = varattno,
        pub type_oid: Oid = vartype,
        /// How many queries out its own is.
        pub levels_up: u32 = varlevelsup,
    }

    /// A constant.
    Const(T_Const) {
        pub type_oid: Oid = consttype,
        pub is_null: bool = constisnull,
        pub is_by_value: bool = constbyval,
    }

    /// In the test of a [`SubLink`], a column of the subquery. In a function's body, an argument.
    Param(T_Param) {
        /// Counts from one.
        pub number: i32 = paramid,
        kind: pg_sys::ParamKind::Type = paramkind,
    }

    /// A call of an aggregate.
    Aggref(T_Aggref) {
        pub function: Oid = aggfnoid,
        pub argument_types: Vec<Oid> = aggargtypes,
        /// Those before WITHIN GROUP.
        pub direct_arguments: Vec<Node<'a>> = aggdirectargs,
        /// Those that only its ORDER BY reads are junk.
        pub arguments: Vec<TargetEntry<'a>> = args,
        pub filter: Option<Node<'a>> = aggfilter,
        pub has_order: bool = aggorder,
        pub order: Vec<SortGroupClause<'a>> = aggorder,
        pub is_distinct: bool = aggdistinct,
        pub is_star: bool = aggstar,
        pub levels_up: u32 = agglevelsup,
        kind: u8 = aggkind,
    }

    /// A call of GROUPING.
    GroupingFunc(T_GroupingFunc) {
        /// The keys that it asks about, as in [`TargetEntry::reference`].
        pub references: Vec<i32> = refs,
        pub levels_up: u32 = agglevelsup,
    }

    /// A call with OVER.
    WindowFunc(T_WindowFunc) {
        pub function: Oid = winfnoid,
        pub arguments: Vec<Node<'a>> = args,
        pub filter: Option<Node<'a>> = aggfilter,
        /// The number of its window clause.
        pub window: u32 = winref,
        pub is_star: bool = winstar,
        pub is_aggregate: bool = winagg,
    }

    /// A call of a function, which may be written as a cast.
    FuncExpr(T_FuncExpr) {
        pub function: Oid = funcid,
        pub arguments: Vec<Node<'a>> = args,
        pub returns_set: bool = funcretset,
        pub input_collation: Oid = inputcollid,
        format: pg_sys::CoercionForm::Type = funcformat,
    }

    /// An argument that is given by its name.
    NamedArgExpr(T_NamedArgExpr) {
        pub value: Node<'a> = arg,
    }

    /// A use of an operator.
    OpExpr(T_OpExpr) {
        pub operator: Oid = opno,
        pub operands: Vec<Node<'a>> = args,
        pub input_collation: Oid = inputcollid,
    }

    /// IS DISTINCT FROM.
    DistinctExpr(T_DistinctExpr) {
        pub operator: Oid = opno,
        pub operands: Vec<Node<'a>> = args,
    }

    /// NULLIF.
    NullIfExpr(T_NullIfExpr) {
        pub operator: Oid = opno,
        pub operands: Vec<Node<'a>> = args,
    }

    /// An operator with ANY or ALL of an array.
    ScalarArrayOpExpr(T_ScalarArrayOpExpr) {
        pub operator: Oid = opno,
        pub operands: Vec<Node<'a>> = args,
        pub is_any: bool = useOr,
        pub input_collation: Oid = inputcollid,
    }

    /// `ARRAY[…]`.
    ArrayExpr(T_ArrayExpr) {
        pub elements: Vec<Node<'a>> = elements,
        /// Its elements are arrays.
        pub is_nested: bool = multidims,
    }

    /// An element or a slice of an array, or a part of another type that takes subscripts.
    SubscriptingRef(T_SubscriptingRef) {
        pub container: Node<'a> = refexpr,
        /// For each dimension, the subscript or the end of the slice.
        pub upper_bounds: Vec<Option<Node<'a>>> = refupperindexpr,
    }

    /// COALESCE.
    CoalesceExpr(T_CoalesceExpr) {
        pub arguments: Vec<Node<'a>> = args,
    }

    /// An inequality of two rows.
    RowCompareExpr(T_RowCompareExpr) {
        pub left: Vec<Node<'a>> = largs,
        pub right: Vec<Node<'a>> = rargs,
    }

    /// AND, OR or NOT.
    BoolExpr(T_BoolExpr) {
        pub operator: Logic = boolop,
        pub operands: Vec<Node<'a>> = args,
    }

    /// A subquery in an expression.
    SubLink(T_SubLink) {
        pub kind: SubLinkKind = subLinkType,
        /// What is asked of each row, for ANY, ALL and a comparison of rows.
        pub test: Option<Node<'a>> = testexpr,
        pub query: Query<'a> = subselect,
    }

    /// CASE.
    CaseExpr(T_CaseExpr) {
        /// The value after CASE, which each test then has a placeholder for.
        pub subject: Option<Node<'a>> = arg,
        pub branches: Vec<CaseWhen<'a>> = args,
        pub otherwise: Node<'a> = defresult,
    }

    /// A branch of a CASE.
    CaseWhen(T_CaseWhen) {
        pub test: Node<'a> = expr,
        pub result: Node<'a> = result,
    }

    /// A row that is made of its fields.
    RowExpr(T_RowExpr) {
        pub fields: Vec<Node<'a>> = args,
        pub names: Vec<String> = colnames,
    }

    /// A field of a row.
    FieldSelect(T_FieldSelect) {
        /// From 1.
        pub position: i16 = fieldnum,
        pub row: Node<'a> = arg,
    }

    /// IS NULL or IS NOT NULL.
    NullTest(T_NullTest) {
        pub value: Node<'a> = arg,
        /// It tests each field of a row.
        pub tests_fields: bool = argisrow,
        test: pg_sys::NullTestType::Type = nulltesttype,
    }

    /// A cast that changes no bytes.
    RelabelType(T_RelabelType) {
        pub value: Node<'a> = arg,
    }

    /// A cast by way of text.
    CoerceViaIO(T_CoerceViaIO) {
        pub value: Node<'a> = arg,
    }

    /// A keyword such as CURRENT_DATE or SESSION_USER.
    SQLValueFunction(T_SQLValueFunction) {
        keyword: pg_sys::SQLValueFunctionOp::Type = op,
    }

    /// One of the functions of SQL/XML.
    XmlExpr(T_XmlExpr) {
        pub arguments: Vec<Node<'a>> = args,
        pub named_arguments: Vec<Node<'a>> = named_args,
    }

    /// XMLTABLE or JSON_TABLE.
    TableFunc(T_TableFunc) {
        pub column_types: Vec<Oid> = coltypes,
    }
}

impl<'a> Const<'a> {
    pub fn value(self) -> Value<'a> {
        // SAFETY: the node describes its own datum, which lives in the same memory and never changes.
        unsafe {
            let constant = *self.raw();
            DatumLayout::new(constant.consttype, constant.constlen as i16, constant.constbyval)
                .read(constant.constvalue, constant.constisnull)
        }
    }

    /// The type and the values of the elements, if it is an array.
    pub fn elements(self) -> Option<(Oid, Vec<Value<'static>>)> {
        let (mut length, mut by_value, mut alignment) = (0, false, 0);
        let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        // SAFETY: the datum is an array of that type, and the server gives that many elements of it.
        unsafe {
            let ty = pg_sys::get_element_type(self.type_oid().into());
            if ty == pg_sys::InvalidOid || self.is_null() {
                return None;
            }
            pg_sys::get_typlenbyvalalign(ty, &raw mut length, &raw mut by_value, &raw mut alignment);
            let (array, layout) = (
                pg_sys::pg_detoast_datum((*self.raw()).constvalue.cast_mut_ptr()),
                DatumLayout::new(ty, length, by_value),
            );
            let (elements, are_null) = (&raw mut datums, &raw mut nulls);
            pg_sys::deconstruct_array(
                array.cast(),
                ty,
                length.into(),
                by_value,
                alignment,
                elements,
                are_null,
                &raw mut count,
            );
            let element = |n| layout.read(*datums.add(n), *nulls.add(n)).into_owned();
            Some((ty.to_u32(), (0..count as usize).map(element).collect()))
        }
    }

    /// The value of a `float8`, or the elements of a plain list of them: an array of one dimension
    /// that starts at one and has no NULL.
    pub fn floats(self) -> Option<Vec<f64>> {
        match (self.type_oid(), self.value()) {
            (oids::FLOAT8, Value::Word(bits)) => Some(vec![f64::from_bits(bits as u64)]),
            (oids::FLOAT8_ARRAY, Value::Bytes(bytes)) => {
                let (header, elements) = bytes.split_first_chunk::<20>()?;
                let header = Vec::from_iter(header.as_chunks().0.iter().map(|field| i32::from_ne_bytes(*field)));
                // Its dimensions, the offset that only NULLs call for, its type, its length and its start.
                matches!(header[..], [1, 0, _, _, 1])
                    .then(|| elements.as_chunks().0.iter().map(|element| f64::from_ne_bytes(*element)).collect())
            }
            _ => None,
        }
    }
}

impl Param<'_> {
    pub fn is_argument(self) -> bool {
        self.kind() == pg_sys::ParamKind::PARAM_EXTERN
    }
}

impl Aggref<'_> {
    /// Whether it is written with WITHIN GROUP.
    pub fn is_ordered_set(self) -> bool {
        self.kind() != b'n'
    }
}

impl FuncExpr<'_> {
    /// Whether it is written as `name(…)`, and not as a cast or in a syntax of its own.
    pub fn is_plain_call(self) -> bool {
        self.format() == pg_sys::CoercionForm::COERCE_EXPLICIT_CALL
    }
}

impl NullTest<'_> {
    /// Whether it is IS NOT NULL.
    pub fn is_negated(self) -> bool {
        self.test() != pg_sys::NullTestType::IS_NULL
    }
}

impl SQLValueFunction<'_> {
    /// Whether it is CURRENT_USER, by any of its names.
    pub fn is_current_user(self) -> bool {
        use pg_sys::SQLValueFunctionOp::{SVFOP_CURRENT_ROLE, SVFOP_CURRENT_USER, SVFOP_USER};
        [SVFOP_CURRENT_ROLE, SVFOP_CURRENT_USER, SVFOP_USER].contains(&self.keyword())
    }

    pub fn is_session_user(self) -> bool {
        self.keyword() == pg_sys::SQLValueFunctionOp::SVFOP_SESSION_USER
    }
}
