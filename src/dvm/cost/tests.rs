use super::*;
use crate::batch::testing::seeded;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

/// The rows of each input, the edges, and the input to start from.
type Join = (Vec<f64>, Vec<(Vec<usize>, f64)>, usize);

fn joins(inputs: std::ops::Range<usize>) -> impl Strategy<Value = Join> {
    inputs.prop_flat_map(|count| {
        let powers = |range: std::ops::Range<f64>| range.prop_map(|power| 10f64.powf(power));
        let edge = (subsequence(Vec::from_iter(0..count), 2..=count.min(3)), powers(-6.0..0.0));
        (vec(powers(0.0..6.0), count), vec(edge, 0..2 * count), 0..count)
    })
}

/// The rows of the join of a set of inputs, with one row in the place of the first.
fn rows_of(graph: &JoinGraph, set: &[usize]) -> f64 {
    let edges = graph.edges.iter().filter(|(members, _)| members.iter().all(|n| set.contains(n)));
    set[1..].iter().map(|n| graph.rows[*n]).chain(edges.map(|(_, selectivity)| *selectivity)).product()
}

fn cost(graph: &JoinGraph, order: &[usize]) -> f64 {
    (2..=order.len()).map(|count| rows_of(graph, &order[..count])).sum()
}

fn least_cost(graph: &JoinGraph, order: &[usize]) -> f64 {
    let rest = (0..graph.rows.len()).filter(|next| !order.contains(next));
    rest.map(|next| least_cost(graph, &[order, &[next]].concat()))
        .reduce(f64::min)
        .unwrap_or_else(|| cost(graph, order))
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-9 * b
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_order_has_every_input_once((rows, edges, start) in joins(2..13)) {
        let graph = JoinGraph { rows, edges };
        for mut order in [graph.best_order(start), graph.connected_order(start)] {
            prop_assert_eq!(order[0], start);
            order.sort();
            prop_assert_eq!(order, Vec::from_iter(0..graph.rows.len()));
        }
    }

    #[test]
    fn no_order_beats_the_best((rows, edges, start) in joins(2..7)) {
        let graph = JoinGraph { rows, edges };
        prop_assert!(is_close(cost(&graph, &graph.best_order(start)), least_cost(&graph, &[start])));
    }

    #[test]
    fn intermediate_rows_scale_with_the_delta((rows, edges, start) in joins(2..7), delta in 1.0..1e4) {
        let graph = JoinGraph { rows, edges };
        let order = graph.best_order(start);
        let rows = graph.intermediate_rows(&order, start, delta);
        prop_assert!((0..order.len()).all(|n| is_close(rows[n], delta * rows_of(&graph, &order[..=n]))));
    }
}

#[test]
fn a_large_star_joins_its_most_selective_inputs_first() {
    let rows = vec![1e6, 900.0, 100.0, 500.0, 300.0, 700.0, 200.0, 800.0, 400.0, 600.0];
    let graph = JoinGraph { rows, edges: (1..10).map(|n| (vec![0, n], 1e-3)).collect() };
    assert_eq!(graph.best_order(1), [1, 0, 2, 6, 4, 8, 3, 9, 5, 7]);
    assert_eq!(graph.best_order(0), [0, 2, 6, 4, 8, 3, 9, 5, 7, 1]);
}

#[test]
fn a_cross_product_waits() {
    let graph = JoinGraph { rows: vec![1.0; 5], edges: vec![(vec![2, 4], 0.5), (vec![1, 4], 0.5), (vec![2, 3], 0.5)] };
    assert_eq!(graph.connected_order(2), [2, 3, 4, 1, 0]);
}

fn load(fraction: f64) -> Load {
    Load { changes: 100_000, fraction }
}

#[test]
fn the_prior_decides_until_a_ratio_is_measured() {
    let mut timings = Timings::default();
    timings.record_differential(load(0.1), 100.0);
    assert!(timings.prefers_full(load(0.6), 2.0) && !timings.prefers_full(load(0.4), 2.0));
    timings.record_full(100.0);
    timings.record_differential(load(0.1), 100.0);
    assert!(timings.prefers_full(load(0.11), 2.0) && !timings.prefers_full(load(0.09), 2.0));
    timings.record_differential(load(0.1), 4.0);
    assert!(is_close(timings.ratio.unwrap(), 2.0));
}

#[test]
fn a_small_load_teaches_only_when_it_is_very_slow() {
    let [small, smaller] = [400, 2].map(|changes| Load { changes, fraction: changes as f64 / 40_000.0 });
    let mut timings = Timings { full_ms: 50.0, ratio: None };
    timings.record_differential(small, 200.0);
    timings.record_differential(Load { changes: 5, fraction: 0.5 }, 5_000.0);
    assert!(!timings.prefers_full(small, 1e6));
    timings.record_differential(small, 5_000.0);
    assert!(timings.prefers_full(small, 2.0) && !timings.prefers_full(smaller, 2.0));
    timings.record_differential(smaller, 0.5);
    assert!(!timings.prefers_full(small, 2.0));
}

#[test]
fn a_bad_measurement_is_retried_in_the_end() {
    let mut timings = Timings { full_ms: 10.0, ratio: Some(100.0) };
    let recomputes = (0..100).take_while(|_| {
        timings.record_full(10.0);
        timings.prefers_full(load(0.1), 2.0)
    });
    assert!((1..100).contains(&recomputes.count()));
}

#[test]
fn a_wide_join_takes_no_cross_product_that_only_looks_cheap() {
    // A chain, whose first join multiplies the rows by more than any later input has.
    let rows = [vec![1e6, 1e6], vec![10.0; 8]].concat();
    let edges = (1..10).map(|n| (vec![n - 1, n], if n == 1 { 1e-4 } else { 0.1 })).collect();
    assert_eq!(JoinGraph { rows, edges }.best_order(0), Vec::from_iter(0..10));
}
