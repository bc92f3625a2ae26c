use proptest::prelude::*;

use super::*;

/// Relations from here up are not stream tables.
const SOURCE: u32 = 100;

/// Its result is the relation with the same number as its id.
fn table(id: u32, reads: &[u32], schedule: &str) -> GraphTable {
    GraphTable {
        id: id.into(),
        result: id,
        reads: reads.iter().copied().collect(),
        schedule: (schedule != "immediate").then(|| Schedule::parse(schedule).unwrap()),
        atomic: true,
        is_always_due: false,
    }
}

fn plan(tables: &[GraphTable]) -> Vec<Unit> {
    units(tables, &Schedule::Every(Duration::from_secs(1)))
}

fn groups(tables: &[GraphTable]) -> BTreeSet<BTreeSet<i64>> {
    plan(tables).into_iter().map(|unit| unit.members.into_iter().collect()).collect()
}

fn sets(groups: &[&[i64]]) -> BTreeSet<BTreeSet<i64>> {
    groups.iter().map(|group| group.iter().copied().collect()).collect()
}

fn cadence(tables: &[GraphTable], id: i64) -> Cadence {
    plan(tables).into_iter().find(|unit| unit.members.contains(&id)).unwrap().cadence
}

#[test]
fn calculated_takes_the_tightest_reader_or_the_default() {
    let tables = [
        table(1, &[SOURCE], "calculated"),
        table(2, &[1], "calculated"),
        table(3, &[2], "5s"),
        table(4, &[1], "1h"),
        table(5, &[2], "@daily"),
        table(6, &[SOURCE], "calculated"),
        table(7, &[6], "manual"),
    ];
    let seconds = |id| cadence(&tables, id).every.map(|period| period.as_secs());
    assert_eq!([1, 2, 4, 5, 6].map(seconds), [Some(5), Some(5), Some(3600), None, Some(1)]);
    assert_eq!(cadence(&tables, 1).crons, cadence(&tables, 5).crons);
    assert!(plan(&tables).iter().all(|unit| unit.members != [7]));
    assert!(units(&tables[5..], &Schedule::Manual).is_empty());
}

#[test]
fn a_diamond_runs_at_its_tightest_schedule_and_leaves_out_its_fork() {
    let tables = [table(1, &[SOURCE], "1s"), table(2, &[1], "1h"), table(3, &[1], "2s"), table(4, &[2, 3], "1m")];
    assert_eq!(groups(&tables), sets(&[&[1], &[2, 3, 4]]));
    assert_eq!(cadence(&tables, 2).every, Some(Duration::from_secs(2)));
}

#[test]
fn a_triangle_is_a_diamond_and_siblings_are_not() {
    let tables = [table(1, &[SOURCE], "1s"), table(2, &[1, SOURCE], "1s"), table(3, &[SOURCE], "1s")];
    assert_eq!(groups(&tables), sets(&[&[1, 2], &[3]]));
}

#[test]
fn any_member_can_opt_out() {
    for out in 0..3 {
        let mut tables = [table(1, &[SOURCE], "1s"), table(2, &[SOURCE], "1s"), table(3, &[1, 2], "1s")];
        tables[out].atomic = false;
        assert_eq!(groups(&tables), sets(&[&[1], &[2], &[3]]));
    }
}

#[test]
fn the_sides_of_a_manual_apex_stay_together() {
    let tables = [table(1, &[SOURCE], "1s"), table(2, &[SOURCE], "1s"), table(3, &[1, 2], "manual")];
    assert_eq!(groups(&tables), sets(&[&[1, 2]]));
}

#[test]
fn an_immediate_side_joins_only_the_group_that_feeds_it() {
    let tables = [
        table(1, &[SOURCE], "immediate"),
        table(2, &[SOURCE], "1s"),
        table(3, &[2], "immediate"),
        table(4, &[1, 3], "1s"),
    ];
    assert_eq!(groups(&tables), sets(&[&[1], &[2, 3, 4]]));
}

/// Every path from `from` to `to`, as the stream tables after `from`.
fn paths(tables: &[GraphTable], from: u32, to: u32) -> Vec<Vec<u32>> {
    if from == to {
        return vec![vec![]];
    }
    let readers = tables.iter().filter(|table| table.atomic && table.reads.contains(&from));
    let onward = readers.flat_map(|reader| {
        paths(tables, reader.result, to).into_iter().map(|rest| [vec![reader.result], rest].concat())
    });
    onward.collect()
}

/// The module's definition of a diamond, word for word.
fn groups_by_definition(tables: &[GraphTable]) -> BTreeSet<BTreeSet<i64>> {
    let mut groups: Vec<BTreeSet<i64>> = tables.iter().map(|table| BTreeSet::from([table.id])).collect();
    for apex in tables.iter().map(|table| table.result) {
        for fork in tables.iter().map(|table| table.result).chain(SOURCE..SOURCE + 3) {
            let paths = paths(tables, fork, apex);
            let apart = |a: &Vec<u32>, b: &Vec<u32>| a != b && a.iter().all(|node| *node == apex || !b.contains(node));
            if paths.iter().any(|a| paths.iter().any(|b| apart(a, b))) {
                let members: BTreeSet<i64> = paths.iter().flatten().map(|&node| node.into()).collect();
                let touched: Vec<_>;
                (groups, touched) = groups.into_iter().partition(|group| group.is_disjoint(&members));
                groups.push(touched.into_iter().flatten().collect());
            }
        }
    }
    groups.into_iter().collect()
}

/// Up to eight tables over three sources, in any order.
fn any_tables(cycles: bool) -> impl Strategy<Value = Vec<GraphTable>> {
    let one = (prop::collection::vec(0..11u32, 0..4), prop::bool::weighted(0.9));
    let tables = prop::collection::vec(one, 1..9).prop_map(move |drafts| {
        let count = drafts.len() as u32;
        let tables = drafts.into_iter().zip(0..).map(|((picks, atomic), id)| {
            let readable = if cycles { count } else { id };
            let reads: Vec<_> =
                picks.iter().map(|&pick| if pick < readable { pick } else { SOURCE + pick % 3 }).collect();
            GraphTable { atomic, ..table(id, &reads, "calculated") }
        });
        tables.collect::<Vec<_>>()
    });
    tables.prop_shuffle()
}

proptest! {
    #[test]
    fn groups_are_the_merged_diamonds(tables in any_tables(false)) {
        prop_assert_eq!(groups(&tables), groups_by_definition(&tables));
    }

    #[test]
    fn members_come_after_what_they_read(tables in any_tables(false)) {
        for unit in plan(&tables) {
            for (position, id) in unit.members.iter().enumerate() {
                let reads = &tables.iter().find(|table| table.id == *id).unwrap().reads;
                prop_assert!(unit.members[position..].iter().all(|&later| !reads.contains(&(later as u32))));
            }
        }
    }

    #[test]
    fn even_with_cycles_each_table_is_in_one_unit_and_no_unit_waits_for_a_later_one(tables in any_tables(true)) {
        let units = plan(&tables);
        let mut members: Vec<_> = units.iter().flat_map(|unit| unit.members.clone()).collect();
        members.sort_unstable();
        prop_assert_eq!(members, (0..tables.len() as i64).collect::<Vec<_>>());
        for (position, unit) in units.iter().enumerate() {
            prop_assert!(unit.upstream.iter().all(|&other| other < position));
        }
    }
}
