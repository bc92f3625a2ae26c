//! Reads the present definition of each object that a query depends on.
//!
//! A definition holds what can change the query's rows, and no name that cannot. An object that is
//! merely new, such as one more label of an enum or one more partition, changes no other's.

use super::expression::Use;
use super::{Obstacle, Surveyor};
use crate::batch::Image;
use crate::error::{Error, SqlState};
use crate::names::list;
use crate::pg::{Oid, lookup, spi, text, text_search};

/// An array of OIDs, as SQL.
fn array<'a>(oids: impl IntoIterator<Item = &'a Oid>) -> String {
    format!("'{{{}}}'::oid[]", list(oids))
}

fn is_user_defined(oid: &&Oid) -> bool {
    !lookup::is_builtin(**oid)
}

impl Surveyor<'_> {
    /// Each row of the query gives an object, and then a part of its definition.
    pub fn define(&mut self, query: &str) {
        for row in spi::select(query) {
            let object = row[0].word().expect("it is an OID") as Oid;
            self.survey.objects.entry(object).or_default().extend(Image::of(&row[1..]));
        }
    }

    pub fn definitions(&mut self) {
        self.define_functions();
        self.define_types();
        self.define_text_search();
    }

    /// With those that the server knows them to call, as it does of a body in standard SQL.
    fn define_functions(&mut self) {
        let functions: Vec<_> = self.functions.iter().filter(is_user_defined).collect();
        if functions.is_empty() {
            return;
        }
        self.define(&format!(
            "WITH RECURSIVE called (oid) AS (
                 SELECT unnest({})
                 UNION SELECT refobjid FROM called JOIN pg_depend ON objid = oid
                 WHERE classid = 'pg_proc'::regclass AND refclassid = classid)
             SELECT oid, prosrc, prosqlbody::text, probin, proconfig::text, proisstrict, prosecdef, proargdefaults::text,
                    ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]::text,
                    aggtranstype, aggmtranstype, agginitval, aggminitval, aggsortop, aggfinalextra
             FROM called JOIN pg_proc USING (oid) LEFT JOIN pg_aggregate ON aggfnoid = oid",
            array(functions),
        ));
    }

    fn define_types(&mut self) {
        let used = |test: fn(Use) -> bool| -> Vec<_> {
            self.types.iter().filter(|(how, _)| test(*how)).map(|(_, ty)| ty).filter(is_user_defined).copied().collect()
        };
        let all = used(|_| true);
        let [spelled, as_json, enumerated] =
            [used(|how| how != Use::Held), used(|how| how == Use::PrintedAsJson), used(|how| how == Use::Enumerated)]
                .map(|types| array(&types));
        if all.is_empty() {
            return;
        }
        let all = array(&all);
        self.define(&format!(
            "SELECT oid, 'type', 0::oid, '' FROM pg_type WHERE oid = ANY({all})
             UNION ALL SELECT typrelid, 'row', 0, '' FROM pg_type WHERE oid = ANY({all}) AND typrelid <> 0
             UNION ALL SELECT attrelid, 'field', attnum,
                              concat_ws(' ', atttypid, atttypmod, attcollation, CASE WHEN t.oid = ANY({spelled}) THEN attname END)
                 FROM pg_attribute JOIN pg_type t ON typrelid = attrelid WHERE t.oid = ANY({all}) AND attnum > 0
             UNION ALL SELECT oid, 'label', 0, enumlabel::text FROM pg_enum WHERE enumtypid = ANY({spelled})
             UNION ALL SELECT enumtypid, 'value', oid, '' FROM pg_enum WHERE enumtypid = ANY({enumerated})
             UNION ALL SELECT contypid, 'check', oid, '' FROM pg_constraint WHERE contypid = ANY({enumerated})
             UNION ALL SELECT unnest(ARRAY[oid, castsource]), 'cast', castfunc, '' FROM pg_cast
                 WHERE castsource = ANY({as_json}) AND casttarget = 'json'::regtype
             ORDER BY 1, 2, 3"
        ));
    }

    /// Any `ALTER` of a dictionary counts, since that is how its files are read again.
    fn define_text_search(&mut self) {
        if self.uses_default_text_search {
            let name = &self.default_text_search;
            let missing =
                || Error::new(SqlState::UNDEFINED_OBJECT, format!("text search configuration {name} does not exist"));
            self.text_search.insert(text_search::find(name).unwrap_or_else(|| missing().raise()));
        }
        if self.text_search.is_empty() && !self.uses_any_text_search {
            return;
        }
        let wanted = format!("({} OR oid = ANY({}))", self.uses_any_text_search, array(&self.text_search));
        self.define(&format!(
            "WITH map AS (SELECT oid, maptokentype, mapseqno, mapdict
                          FROM pg_ts_config LEFT JOIN pg_ts_config_map ON mapcfg = oid WHERE {wanted})
             SELECT oid, maptokentype, mapseqno, mapdict::text FROM map
             UNION ALL SELECT oid, 0, 0, xmin::text FROM pg_ts_dict WHERE {wanted} OR oid IN (SELECT mapdict FROM map)
             ORDER BY 1, 2, 3"
        ));
    }

    /// `SET EXPRESSION` changes the values of a generated column and fires no trigger. Each time, it
    /// stores the expression under a new OID, even if that is the same as before.
    pub fn define_generated_columns(&mut self, family: &[Oid], names: &[String]) {
        self.define(&format!(
            "SELECT adrelid, d.oid FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
             WHERE adrelid = ANY({}) AND attgenerated <> '' AND attname::text IN ({}) ORDER BY 1, 2",
            array(family),
            list(names.iter().map(|name| text::literal(name))),
        ));
    }

    /// The server lets a column that only a function's body names be given new values by `ALTER ... TYPE`.
    pub fn define_unprotected_columns(&mut self, table: Oid, names: &[String]) {
        self.define(&format!(
            "SELECT attrelid, attnum, xmin::text FROM pg_attribute WHERE attrelid = {table} AND attname::text IN ({}) ORDER BY 2",
            list(names.iter().map(|name| text::literal(name))),
        ));
    }

    /// A view can reach into a schema that the owner may not use, but the SQL of a delta cannot.
    pub fn closed_schemas(&mut self) {
        let closed = spi::select(&format!(
            "SELECT nspname::text FROM pg_namespace WHERE NOT has_schema_privilege(oid, 'USAGE') AND oid IN (
                 SELECT relnamespace FROM pg_class WHERE oid = ANY({})
                 UNION ALL SELECT pronamespace FROM pg_proc WHERE oid = ANY({}))",
            array(self.survey.sources.keys().map(|(oid, _)| oid)),
            array(self.named_functions.iter().filter(is_user_defined)),
        ));
        for schema in closed.iter().filter_map(|row| text::of(&row[0])) {
            self.note(Obstacle::NoRule(format!(
                "a view into the schema {}, on which the owner has no USAGE privilege",
                text::quoted(&schema)
            )));
        }
    }
}
